/* How many blocks a kernel that waits for peers may keep on the device, unless the program asks for more. */
#pragma once

#include <weft/comm.h>

/* The device has so many `processors`, or SMs. */
int weft_resident_blocks(const weft_comm *comm, int processors);
