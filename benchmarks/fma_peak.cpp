// Independent fused multiply-adds on registers, as wide as the flags allow. limits.py builds it.
#if defined(__AVX512F__)
constexpr int bytes = 64;
#elif defined(__AVX2__)
constexpr int bytes = 32;
#else
constexpr int bytes = 16;
#endif

using Vec = float __attribute__((vector_size(bytes)));
constexpr int chains = 12;

// Returns the number of operations, of which a multiply-add is two.
extern "C" double multiply_add(long rounds, float factor, float* out) {
  Vec sum[chains];
  for (int k = 0; k < chains; ++k) sum[k] = Vec{} + k * factor;
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll chains
    for (int k = 0; k < chains; ++k) sum[k] = sum[k] * factor + 1.0f;
  }
  for (int k = 0; k < chains; ++k) {
    for (int lane = 0; lane < bytes / 4; ++lane) *out += sum[k][lane];
  }
  return 2.0 * rounds * chains * (bytes / 4);
}
