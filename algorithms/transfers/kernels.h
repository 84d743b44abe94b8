/* The kernels of weft_library_page_kernels. */
#pragma once

#include <weft/pages.h>

/* What one warp copies at a time. Smaller parts would each cost a look at the list, which lies across the bus. */
enum { WEFT_PAGE_PART_BYTES = 16 << 10 };

WEFT_API const weft_kernel weft_copy_pages, weft_await_ticket;
