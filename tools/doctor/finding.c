#include "tools/doctor/finding.h"

#include <inttypes.h>
#include <stdarg.h>
#include <weft/window.h>

#include "runtime/base/support.h"
#include "tools/cli/shared.h"

finding find(level how, const char *remedy, const char *format, ...) {
  finding found = {how};
  va_list args;
  va_start(args, format);
  vsnprintf(found.text, sizeof found.text, format, args);
  va_end(args);
  weft_text_mend(found.text);
  snprintf(found.remedy, sizeof found.remedy, "%s", remedy ?: "");
  return found;
}

finding judge_stores(const pair *pairs, int ranks) {
  int corrupt = 0, first = 0;
  for (int i = 0; i < ranks * ranks; i++)
    if (pairs[i].wrong_words && !corrupt++) first = i;
  if (!corrupt) return find(FINE, NULL, "what each rank's kernels sent to each other arrived whole");
  return find(FAILURE,
              "turn off ACS on the PCIe switches, or put the IOMMU in pass-through mode (iommu=pt); until then set "
              "WEFT_PEER_ACCESS=0 within a machine, and WEFT_RDMA_GPU_DIRECT=0 between machines",
              "%" PRIu64 " words that rank %d sent to rank %d by %s arrived wrong; %d of %d pairs have such",
              pairs[first].wrong_words, first / ranks, first % ranks, weft_transport_name(pairs[first].transport),
              corrupt, ranks * (ranks - 1));
}

finding judge_rates(const pair *pairs, int ranks, weft_transport transport) {
  WEFT_SCOPED double *rates = allocate((size_t)ranks * ranks, sizeof *rates);
  int count = 0, slowest = 0, slow = 0;
  for (int i = 0; i < ranks * ranks; i++) {
    if (pairs[i].transport != transport) continue;
    if (!count || pairs[i].gbps < pairs[slowest].gbps) slowest = i;
    rates[count++] = pairs[i].gbps;
  }
  if (!count) return (finding){NOTHING};
  weft_sort(rates, count);
  double median = rates[count / 2];
  const char *name = weft_transport_name(transport);
  while (rates[slow] < median / 2) slow++;
  if (!slow) return find(FINE, NULL, "%d pairs by %s: %.1f to %.1f GB/s", count, name, rates[0], rates[count - 1]);
  return find(WARNING,
              "run this again on an idle machine; if the same pairs are slow, look for a link that is down or narrow, "
              "or a path through the CPU, between them",
              "%d of %d pairs by %s have under half the median of %.1f GB/s; the slowest is rank %d to rank %d, with "
              "%.1f GB/s",
              slow, count, name, median, slowest / ranks, slowest % ranks, rates[0]);
}
