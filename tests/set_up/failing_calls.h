/* Makes one of this process's allocations or system calls fail, on whichever thread it is made. */
#pragma once

/* Lets so many pass, and fails the next. */
void fail_call_after(int passing);

/* From now on, no socket of the machine's own answers this process, as if its peers were on another. */
void leave_the_machine(void);

/* Ends the count. Returns the name of the call that has failed, or NULL if there were not so many. */
const char *stop_failing(void);
