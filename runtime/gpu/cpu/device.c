/* The CPU target's devices and memory. Any host pointer is device memory. */
#include "runtime/gpu/cpu/device.h"

#include <sys/sysinfo.h>

#include "runtime/base/process.h"
#include "runtime/gpu/host_memory.h"

/* Devices are only numbers: each rank has threads of its own, so no two compete for one. */
static __thread int current_device;

WEFT_BUILT_FOR(cpu);

const char *weft_target(void) { return "cpu"; }

weft_status weft_cpu_settings_read(weft_cpu_settings *settings) {
  *settings = (weft_cpu_settings){.warp_size = 32};
  WEFT_TRY(weft_setting_number("WEFT_CPU_WARP_SIZE", 1, 64, &settings->warp_size));
  WEFT_TRY(weft_setting_number("WEFT_CPU_SEED", 0, INT64_MAX, &settings->seed));
  return weft_setting_number("WEFT_CPU_JITTER_US", 0, 10000000, &settings->jitter_us);
}

weft_status weft_device_count(int *count) { return *count = WEFT_CPU_DEVICES, WEFT_OK; }
weft_status weft_device_get(int *device) { return *device = current_device, WEFT_OK; }

static weft_status check_device(int device) {
  WEFT_REQUIRE(device >= 0 && device < WEFT_CPU_DEVICES, "there is no device %d of %d", device, WEFT_CPU_DEVICES);
  return WEFT_OK;
}

weft_status weft_device_set(int device) {
  WEFT_TRY(check_device(device));
  current_device = device;
  return WEFT_OK;
}

weft_status weft_device_describe(int device, weft_device_info *described) {
  weft_cpu_settings settings;
  WEFT_TRY(check_device(device));
  WEFT_TRY(weft_cpu_settings_read(&settings));
  weft_device_info info = {"CPU target", .processors = WEFT_CPU_RESIDENT_BLOCKS, .warp_size = (int)settings.warp_size,
                           .block_threads = 4 * (int)settings.warp_size, .architecture = "cpu"};
  WEFT_TRY(weft_random(info.uuid, sizeof info.uuid));
  *described = info;
  return WEFT_OK;
}

weft_status weft_device_free_bytes(size_t *bytes) {
  struct sysinfo machine;
  WEFT_ENSURE(sysinfo(&machine) == 0, "learn how much memory is free");
  *bytes = machine.freeram * machine.mem_unit;
  return WEFT_OK;
}

weft_status weft_device_enter(int device, weft_device_scope *scope) {
  *scope = (weft_device_scope){{current_device, 0}};
  return weft_device_set(device);
}

void weft_device_leave(const weft_device_scope *scope) { current_device = (int)scope->saved[0]; }

weft_status weft_kernel_load(const weft_kernel *kernel, int threads, weft_kernel_info *info) {
  (void)kernel, (void)threads;
  if (info) *info = (weft_kernel_info){WEFT_CPU_RESIDENT_BLOCKS, false};
  return WEFT_OK;
}

weft_atomics weft_gpu_atomics(int device, const uint8_t uuid[16]) {
  return (void)device, (void)uuid, WEFT_ATOMICS_PRESENT;
}
uint32_t weft_gpu_ticks_per_ms(int device) { return (void)device, 1000000; }

weft_status weft_gpu_pci_address(int device, char address[WEFT_PCI_ADDRESS_BYTES]) {
  *address = '\0';
  return check_device(device);
}

char *weft_gpu_host_view(const weft_region *region) { return region->base; }

weft_status weft_gpu_alloc(size_t bytes, weft_region *region) { return weft_host_alloc(bytes, region); }

weft_status weft_gpu_alloc_legacy(size_t bytes, weft_region *region) {
  (void)bytes, (void)region;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "the CPU target has one kind of memory");
}

weft_status weft_gpu_adopt(void *pointer, size_t bytes, weft_region *region) {
  *region = (weft_region){.base = pointer, .bytes = bytes, .device = current_device, .origin = WEFT_ADOPTED};
  return WEFT_OK;
}

uint64_t weft_gpu_allocation_id(const void *pointer) { return (void)pointer, 0; }

weft_status weft_gpu_join(const weft_region *const *pieces, int count, weft_region *joined) {
  (void)pieces, (void)count, (void)joined;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "the CPU target's allocations cannot be mapped side by side");
}

/* Only adopted memory comes to the next six. It is private to this process, all of whose devices can use it. */
weft_status weft_gpu_export(const weft_region *region, weft_ipc_handle *ipc, int *fd) {
  (void)region;
  ipc->kinds = 0;
  *fd = -1;
  return WEFT_OK;
}

weft_status weft_gpu_open(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, size_t bytes,
                          weft_region *region) {
  (void)ipc, (void)kind, (void)fd, (void)bytes, (void)region;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "it is a GPU's memory, and this rank runs the CPU target");
}

weft_status weft_gpu_vacate(weft_region *region) {
  return (void)region, WEFT_ERROR(WEFT_UNSUPPORTED, "the program's own memory cannot get new backing");
}

weft_status weft_gpu_remap(weft_region *region, weft_region *other) { return (void)other, weft_gpu_vacate(region); }

weft_status weft_gpu_grant(const weft_region *region, int device) { return (void)region, (void)device, WEFT_OK; }
void weft_gpu_release(const weft_region *region) { (void)region; }

/* Host memory changes its backing in one step. */
weft_status weft_gpu_synchronize(void) { return WEFT_OK; }

weft_status weft_gpu_pin(void *host, size_t bytes, char **base) { return (void)bytes, *base = host, WEFT_OK; }
void weft_gpu_unpin(void *host) { (void)host; }

void weft_gpu_range_push(const char *name) { (void)name; }
void weft_gpu_range_pop(void) {}
