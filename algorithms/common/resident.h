/* How many blocks a kernel that waits for peers may keep on the device, unless the program asks for more.
 *
 * Blocks are spread over the SMs, and a matrix product's needs one to itself. So blocks count, whatever their size, and
 * those that wait leave a sixteenth of the SMs empty: for the work that a late rank must do before it can come. */
#pragma once

/* For a new object, on a device of so many SMs, of which this is one of `ranks_per_device`. */
int weft_resident_blocks(int processors, int ranks_per_device);

/* Notes that an object of this process has taken so many `blocks`, or with a negative number has given them back.
 * Ranks that are threads of one process each note their fraction. */
void weft_resident_take(double blocks);
