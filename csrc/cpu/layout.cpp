#include "layout.h"

#include <bit>

#include "radix_sort.h"

namespace pygno {
namespace {

constexpr int64_t cache_bytes = 1 << 18, edges_per_source = 8;
constexpr int key_bits = 30;

// The ten low bits of a number, each followed by two zeros.
uint32_t spread(uint32_t x) {
  x = (x & 0x3ff) * 0x10001 & 0xff0000ff;
  x = x * 0x101 & 0x0f00f00f;
  x = x * 0x11 & 0xc30c30c3;
  return x * 0x5 & 0x49249249;
}

// The numbers below `count`, by where point(number) lies on Morton's curve. That runs through cells
// of half a radius in the first three axes, and wraps around.
template <class Point>
std::vector<uint64_t> morton_order(const Balls& balls, int64_t count, Point point) {
  const int axes = std::min(balls.dim, 3);
  const double scale = 2 * balls.inverse_length();
  double low[3] = {INFINITY, INFINITY, INFINITY};
  for (int64_t k = 0; k < count; ++k) {
    for (int a = 0; a < axes; ++a) low[a] = std::min(low[a], point(k)[a]);
  }
  std::vector<uint64_t> order(count), spare;
  uint32_t used = 0;
  for (int64_t k = 0; k < count; ++k) {
    uint32_t key = 0;
    for (int a = 0; a < axes; ++a) {
      const double cell = (point(k)[a] - low[a]) * scale;
      key |= spread(cell < 1e9 ? static_cast<uint32_t>(cell) : 0) << a;
    }
    order[k] = k << key_bits | key;
    used |= key;
  }
  radix_sort(order, spare, std::bit_width(used), [](uint64_t x) { return x % (1 << key_bits); });
  for (uint64_t& entry : order) entry >>= key_bits;
  return order;
}

}  // namespace

// The turns begin <= k < end, whose sources are about those from low to high.
struct Layout::Sample {
  int64_t begin, end, low, high;
};

Layout::Layout(const Quadrature& given, int64_t source_bytes) : quadrature(given) {
  const Graph& graph = given.graph;
  turns.reserve(graph.end - graph.begin);
  for (int64_t row = graph.begin; row < graph.end; ++row) {
    if (graph.ptr[row] < graph.ptr[row + 1])
      turns.push_back({row, graph.ptr[row], graph.ptr[row + 1]});
  }
  if (graph.consecutive) return;
  const bool repays =
      edge_count(graph) > edges_per_source * given.sources && given.sources < INT32_MAX;
  for (const Sample& sample : find_samples()) {
    if ((sample.high - sample.low) * source_bytes <= cache_bytes) continue;
    sort_rows(sample);
    if (repays) sort_sources(sample);
  }
  if (!sources_.empty()) fill_slots();
}

// Samples may overlap in space, but each one's sources come after those of the last. Any order
// gives the right result, so a look at a few rows is enough.
std::vector<Layout::Sample> Layout::find_samples() const {
  constexpr int64_t step = 32;
  const int64_t* index = quadrature.graph.index;
  std::vector<Sample> samples;
  for (int64_t k = 0; k < std::ssize(turns); k += step) {
    const auto [low, high] = std::minmax(index[turns[k].first], index[turns[k].last - 1]);
    Sample sample{k, std::min<int64_t>(k + step, turns.size()), low, high};
    for (; !samples.empty() && samples.back().high >= sample.low; samples.pop_back()) {
      const Sample& last = samples.back();
      sample = {last.begin, sample.end, std::min(last.low, sample.low),
                std::max(last.high, sample.high)};
    }
    samples.push_back(sample);
  }
  return samples;
}

void Layout::sort_rows(const Sample& sample) {
  const Balls& balls = quadrature.balls;
  const std::vector<Turn> rows(turns.begin() + sample.begin, turns.begin() + sample.end);
  const auto query = [&](int64_t k) { return balls.query_pos + rows[k].row * balls.dim; };
  int64_t next = sample.begin;
  for (const uint64_t k : morton_order(balls, rows.size(), query)) turns[next++] = rows[k];
}

void Layout::sort_sources(const Sample& sample) {
  const Balls& balls = quadrature.balls;
  if (sources_.empty()) {
    sources_.resize(quadrature.sources);
    std::iota(sources_.begin(), sources_.end(), 0);
  }
  const auto source = [&](int64_t k) { return balls.source_pos + (sample.low + k) * balls.dim; };
  int64_t slot = sample.low;
  for (const uint64_t k : morton_order(balls, sample.high + 1 - sample.low, source)) {
    sources_[slot++] = static_cast<int32_t>(sample.low + k);
  }
}

void Layout::fill_slots() {
  const int dim = quadrature.balls.dim;
  slots_.resize(quadrature.sources);
  weight_.resize(quadrature.sources);
  pos_.resize(quadrature.sources * dim);
  for (int64_t slot = 0; slot < quadrature.sources; ++slot) {
    const int64_t i = sources_[slot];
    slots_[i] = static_cast<int32_t>(slot);
    weight_[slot] = quadrature.quad_weight[i];
    for (int a = 0; a < dim; ++a) pos_[slot * dim + a] = quadrature.balls.source_pos[i * dim + a];
  }
  quadrature.quad_weight = weight_.data();
  quadrature.balls.source_pos = pos_.data();
}

}  // namespace pygno
