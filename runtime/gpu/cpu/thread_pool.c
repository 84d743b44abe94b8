/* A grid on the CPU target: a pool of threads takes its blocks in order, as many at once as a device holds. */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "runtime/gpu/cpu/device.h"

struct weft_thread_pool {
  pthread_mutex_t lock;
  pthread_cond_t work, done;
  pthread_t threads[WEFT_CPU_RESIDENT_BLOCKS];
  int size;
  bool dismissed;

  const weft_kernel *kernel;
  const void *args;
  weft_shape shape;
  weft_cpu_settings settings;
  uint64_t launches;
  int begun, unfinished; /* blocks */
  weft_status status;
  char message[WEFT_MESSAGE_BYTES];
};

static weft_status run_block(const weft_thread_pool *pool, weft_fibers **lanes, int block) {
  uint64_t seed = (uint64_t)pool->settings.seed << 32 ^ pool->launches << 20 ^ (uint64_t)block;
  if (pool->settings.jitter_us) usleep(weft_next_random(&seed) % pool->settings.jitter_us);
  weft_lane_place place = {
      0, pool->shape.threads, block, pool->shape.blocks, pool->settings.warp_size, pool->settings.observer};
  return weft_fibers_run(lanes, pool->kernel, pool->args, place, seed);
}

static void *work(void *argument) {
  weft_thread_pool *pool = argument;
  weft_fibers *lanes = NULL;
  pthread_mutex_lock(&pool->lock);
  while (!pool->dismissed) {
    if (pool->begun == pool->shape.blocks) {
      pthread_cond_wait(&pool->work, &pool->lock);
      continue;
    }
    int block = pool->begun++;
    pthread_mutex_unlock(&pool->lock);
    weft_status status = run_block(pool, &lanes, block);
    pthread_mutex_lock(&pool->lock);
    if (status != WEFT_OK) {
      pool->status = status;
      snprintf(pool->message, sizeof pool->message, "%s", weft_last_error());
    }
    if (--pool->unfinished == 0) pthread_cond_signal(&pool->done);
  }
  pthread_mutex_unlock(&pool->lock);
  weft_fibers_destroy(lanes);
  return NULL;
}

weft_status weft_thread_pool_run(weft_thread_pool **hired, const weft_kernel *kernel, weft_shape shape,
                                 const void *args, weft_cpu_settings settings) {
  if (!*hired) {
    WEFT_ENSURE(*hired = malloc(sizeof **hired), "start a kernel");
    **hired = (weft_thread_pool){
        .lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER, .done = PTHREAD_COND_INITIALIZER};
  }
  weft_thread_pool *pool = *hired;
  int wanted = MIN(shape.blocks, WEFT_CPU_RESIDENT_BLOCKS);
  for (; pool->size < wanted; pool->size++) WEFT_TRY(weft_thread_start(&pool->threads[pool->size], work, pool));

  pthread_mutex_lock(&pool->lock);
  pool->kernel = kernel;
  pool->args = args;
  pool->shape = shape;
  pool->settings = settings;
  pool->launches++;
  pool->begun = 0;
  pool->unfinished = shape.blocks;
  pool->status = WEFT_OK;
  for (int i = 0; i < wanted; i++) pthread_cond_signal(&pool->work);
  while (pool->unfinished) pthread_cond_wait(&pool->done, &pool->lock);
  pthread_mutex_unlock(&pool->lock);
  return pool->status == WEFT_OK ? WEFT_OK : WEFT_ERROR(pool->status, "%s", pool->message);
}

void weft_thread_pool_destroy(weft_thread_pool *pool) {
  if (!pool) return;
  pthread_mutex_lock(&pool->lock);
  pool->dismissed = true;
  pthread_cond_broadcast(&pool->work);
  pthread_mutex_unlock(&pool->lock);
  for (int i = 0; i < pool->size; i++) pthread_join(pool->threads[i], NULL);
  free(pool);
}
