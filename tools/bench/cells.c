/* Measures each cell with every subject in turn, so that all meet the machine in the same state. */
#include <err.h>
#include <string.h>
#include <sys/param.h>

#include "tools/bench/bench.h"
#include "tools/cli/job.h"
#include "tools/cli/shared.h"

size_t room_for_cells(const bench *b) {
  size_t room = 0;
  for (int i = 0; i < b->options->cell_count; i++) {
    cell c = draw_cell(b, b->options->cell_numbers[i]);
    room = MAX(room, room_for(&c.drawn));
  }
  return room;
}

static char *copy_of(const char *text) {
  char *copy = strdup(text);
  if (!copy) err(1, "cannot allocate memory");
  return copy;
}

/* `refusals` says for each subject why it cannot have the cell's memory, or is NULL there. */
static void run_cell(bench *b, cell *c, char *const *refusals) {
  for (int s = 0; s < b->subject_count; s++) {
    begin_work(b, "cell %d with %s", c->number, b->subjects[s].name);
    if (!refusals[s]) c->outcomes[s] = measure(b, &b->subjects[s], c->drawn, c->where);
    if (!c->outcomes[s].measured) c->refusals[s] = copy_of(refusals[s] ?: weft_last_error());
    end_work();
  }
  if (c->outcomes->measured) c->algorithm = subject_choice(b->subjects, &c->drawn).algorithm;
  ranking_add(b, c);
}

static void run_cells_on(bench *b, memory_kind memory, cell *cells) {
  char *refusals[MOST_SUBJECTS] = {0};
  for (int s = 0; s < b->subject_count && memory != PLAIN; s++)
    if (is_refused(b, subject_register(&b->subjects[s], memory))) refusals[s] = copy_of(weft_last_error());
  for (cell *c = cells; c < cells + b->options->cell_count; c++)
    if (c->drawn.memory == memory) run_cell(b, c, refusals);
  for (int s = 0; s < b->subject_count; s++) free(refusals[s]);
}

/* Plain memory comes first, and then the same buffers are registered. */
void run_cells(bench *b) {
  int count = b->options->cell_count;
  WEFT_SCOPED cell *cells = allocate(count, sizeof *cells);
  for (int i = 0; i < count; i++) cells[i] = draw_cell(b, b->options->cell_numbers[i]);
  FOR_EACH_BIT(memory, b->options->memories) run_cells_on(b, memory, cells);
  ranking_end(b, cells, count);
  for (int i = 0; i < count; i++)
    for (int s = 0; s < b->subject_count; s++) free(cells[i].refusals[s]);
}
