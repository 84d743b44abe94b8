#pragma once

/* Calls on every TCP port that this process listens on, in ways that no rank would. Returns how many of those there
 * are. */
int pester_own_ports(void);
