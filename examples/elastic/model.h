/* What train.c trains: a linear model, by gradient descent. Each step and rank has noisy samples of its own, so the
 * weights never settle, and a step that is lost or made twice shows in them. */
#pragma once

#include <stdint.h>

enum { WEIGHTS = 256, SAMPLES = 8 };

typedef struct model {
  long steps;
  float weights[WEIGHTS];
} model;

/* From -1 to 1. */
static inline float next_random(uint64_t *seed) {
  uint64_t x = *seed += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
  return (float)(int32_t)((x ^ x >> 32) * 0xd6e8feb86659fd93 >> 32) / 0x1p31F;
}

static inline float true_weight(int i) { return (float)(i % 7 - 3); }

static inline void find_gradient(const model *m, int rank, float gradient[WEIGHTS]) {
  uint64_t seed = (uint64_t)m->steps << 32 | (uint64_t)rank << 16;
  for (int i = 0; i < WEIGHTS; i++) gradient[i] = 0;
  for (int sample = 0; sample < SAMPLES; sample++) {
    float x[WEIGHTS], error = next_random(&seed);
    for (int i = 0; i < WEIGHTS; i++) error += (x[i] = next_random(&seed)) * (m->weights[i] - true_weight(i));
    for (int i = 0; i < WEIGHTS; i++) gradient[i] += error * x[i] / SAMPLES;
  }
}

static inline void descend(model *m, const float sums[WEIGHTS], int ranks) {
  for (int i = 0; i < WEIGHTS; i++) m->weights[i] -= 0.01F * sums[i] / (float)ranks;
  m->steps++;
}

/* The mean square of the weights' errors. */
static inline double loss(const model *m) {
  double sum = 0;
  for (int i = 0; i < WEIGHTS; i++) sum += (m->weights[i] - true_weight(i)) * (m->weights[i] - true_weight(i));
  return sum / WEIGHTS;
}
