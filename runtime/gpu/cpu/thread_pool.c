/* A grid on the CPU target: a pool of threads takes its blocks in order, as many at once as a device holds. */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "runtime/gpu/cpu/device.h"

struct weft_crew {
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

static weft_status run_block(const weft_crew *crew, weft_fibers **lanes, int block) {
  uint64_t seed = (uint64_t)crew->settings.seed << 32 ^ crew->launches << 20 ^ (uint64_t)block;
  if (crew->settings.jitter_us) usleep(weft_next_random(&seed) % crew->settings.jitter_us);
  weft_lane_place place = {
      0, crew->shape.threads, block, crew->shape.blocks, crew->settings.warp_size, crew->settings.observer};
  return weft_fibers_run(lanes, crew->kernel, crew->args, place, seed);
}

static void *work(void *argument) {
  weft_crew *crew = argument;
  weft_fibers *lanes = NULL;
  pthread_mutex_lock(&crew->lock);
  while (!crew->dismissed) {
    if (crew->begun == crew->shape.blocks) {
      pthread_cond_wait(&crew->work, &crew->lock);
      continue;
    }
    int block = crew->begun++;
    pthread_mutex_unlock(&crew->lock);
    weft_status status = run_block(crew, &lanes, block);
    pthread_mutex_lock(&crew->lock);
    if (status != WEFT_OK) {
      crew->status = status;
      snprintf(crew->message, sizeof crew->message, "%s", weft_last_error());
    }
    if (--crew->unfinished == 0) pthread_cond_signal(&crew->done);
  }
  pthread_mutex_unlock(&crew->lock);
  weft_fibers_destroy(lanes);
  return NULL;
}

weft_status weft_crew_run(weft_crew **hired, const weft_kernel *kernel, weft_shape shape, const void *args,
                          weft_cpu_settings settings) {
  if (!*hired) {
    WEFT_ENSURE(*hired = malloc(sizeof **hired), "start a kernel");
    **hired = (weft_crew){
        .lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER, .done = PTHREAD_COND_INITIALIZER};
  }
  weft_crew *crew = *hired;
  int wanted = MIN(shape.blocks, WEFT_CPU_RESIDENT_BLOCKS);
  for (; crew->size < wanted; crew->size++) WEFT_TRY(weft_thread_start(&crew->threads[crew->size], work, crew));

  pthread_mutex_lock(&crew->lock);
  crew->kernel = kernel;
  crew->args = args;
  crew->shape = shape;
  crew->settings = settings;
  crew->launches++;
  crew->begun = 0;
  crew->unfinished = shape.blocks;
  crew->status = WEFT_OK;
  for (int i = 0; i < wanted; i++) pthread_cond_signal(&crew->work);
  while (crew->unfinished) pthread_cond_wait(&crew->done, &crew->lock);
  pthread_mutex_unlock(&crew->lock);
  return crew->status == WEFT_OK ? WEFT_OK : WEFT_ERROR(crew->status, "%s", crew->message);
}

void weft_crew_destroy(weft_crew *crew) {
  if (!crew) return;
  pthread_mutex_lock(&crew->lock);
  crew->dismissed = true;
  pthread_cond_broadcast(&crew->work);
  pthread_mutex_unlock(&crew->lock);
  for (int i = 0; i < crew->size; i++) pthread_join(crew->threads[i], NULL);
  free(crew);
}
