/* A comm's journals, as its own thread sees them. */
#pragma once

#include "runtime/diagnostics/report.h"

/* Brings the host's state of each journal up to date, and the texts of a mismatch. */
void weft_journals_update(weft_comm *comm);

/* weft_report_take, while the journals hold still. */
weft_report *weft_journals_report(weft_comm *comm);

/* Logs the last calls, if the comm has failed and they have not been logged yet. From any thread. */
void weft_journals_log(weft_comm *comm);
