/* A moe is suspended with its comm, also between the two halves of a call. */
#include <weft/elastic.h>

#include "tests/moe/fixture.h"

static void receive_after_a_suspension(const fixture *f, weft_moe_ticket ticket) {
  OK(weft_comm_suspend(f->r->comm));
  FAILS(weft_moe_receive(f->moe, ticket, f->r->stream), WEFT_INVALID, "the comm is suspended");
  OK(weft_comm_resume(f->r->comm));
  OK(weft_moe_receive(f->moe, ticket, f->r->stream));
}

static void between_send_and_receive(rank *r) {
  fixture f = set_up(r, 1 << 20, (weft_moe_options){.scratch_bytes = 512 << 10, .max_blocks = 2, .max_tokens = 8});
  for (uint32_t lenders = 0; lenders < 16; lenders += 15) {
    run *x = prepare(&f, (trial){.hidden = 64,
                                 .routes = 2,
                                 .experts = 2 * r->count,
                                 .tokens = {5, 3, 8, 1},
                                 .split = true,
                                 .lenders = lenders,
                                 .seed = lenders});
    OK(start_dispatch(x));
    receive_after_a_suspension(&f, x->dispatched);
    OK(start_combine(x));
    receive_after_a_suspension(&f, x->combined);
    check_dispatch(x);
    check_combine(x);
    discard(x);
  }
  tear_down(&f);
}

Test(suspension, keeps_a_moes_calls_that_have_only_sent) {
  RUN(between_send_and_receive, 3, .processes = true);
  RUN(between_send_and_receive, 4, .processes = true, .domains = "0011");
}
