/* libibverbs, libmlx5 and GDRCopy, which are found at run time so that a program starts on a machine without them. */
#pragma once

#include <infiniband/verbs.h>
#include <string.h>

#include "runtime/base/support.h"

/* Posting and polling are inline in verbs.h, and go through the device's own table. */
#define WEFT_VERBS_CALLS(X) \
  X(_ibv_query_gid_table)   \
  X(ibv_alloc_pd)           \
  X(ibv_close_device)       \
  X(ibv_create_cq)          \
  X(ibv_create_qp)          \
  X(ibv_dealloc_pd)         \
  X(ibv_dereg_mr)           \
  X(ibv_destroy_cq)         \
  X(ibv_destroy_qp)         \
  X(ibv_fork_init)          \
  X(ibv_free_device_list)   \
  X(ibv_get_device_list)    \
  X(ibv_modify_qp)          \
  X(ibv_open_device)        \
  X(ibv_query_device)       \
  X(ibv_query_port)         \
  X(ibv_reg_dmabuf_mr)      \
  X(ibv_reg_mr_iova2)       \
  X(ibv_wc_status_str)

#define WEFT_VERBS_FIELD(name) __typeof__(name) *(name);

/* Filled in by weft_verbs_load. */
extern struct weft_verbs {
  WEFT_VERBS_CALLS(WEFT_VERBS_FIELD)
} weft_verbs;

/* Loads the other two as well, if they are there. */
weft_status weft_verbs_load(void);

/* verbs.h hides the library's own ibv_query_port behind a macro. That one fills the struct as far as `flags`. */
static inline weft_status weft_verbs_query_port(struct ibv_context *context, int number, struct ibv_port_attr *port) {
  memset(port, 0, sizeof *port);
  WEFT_ENSURE(!(errno = (weft_verbs.ibv_query_port)(context, number, (void *)port)), "describe an RDMA port");
  return WEFT_OK;
}

/* The rest is declared here because few machines have the headers. */

enum { WEFT_MLX5_DATA_DIRECT = 1 };

/* All NULL unless the library has every one. */
extern struct weft_mlx5 {
  bool (*mlx5dv_is_supported)(struct ibv_device *device);
  int (*mlx5dv_get_data_direct_sysfs_path)(struct ibv_context *context, char *path, size_t capacity);
  struct ibv_mr *(*mlx5dv_reg_dmabuf_mr)(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd,
                                         int access, int mlx5_access);
} weft_mlx5;

struct gdr;
typedef struct weft_gdr_pin {
  unsigned long handle;
} weft_gdr_pin;

/* Likewise. */
extern struct weft_gdrcopy {
  struct gdr *(*gdr_open)(void);
  int (*gdr_close)(struct gdr *gdr);
  int (*gdr_pin_buffer)(struct gdr *gdr, unsigned long address, size_t bytes, uint64_t token, uint32_t space,
                        weft_gdr_pin *pin);
  int (*gdr_unpin_buffer)(struct gdr *gdr, weft_gdr_pin pin);
  int (*gdr_map)(struct gdr *gdr, weft_gdr_pin pin, void **mapped, size_t bytes);
  int (*gdr_unmap)(struct gdr *gdr, weft_gdr_pin pin, void *mapped, size_t bytes);
} weft_gdrcopy;
