#include <cstdlib>
#include <optional>
#include <string>
#include <thread>
#include <vector>

struct Layer {
  std::string name;
  float weights[2][2];
  std::vector<double> history;
};

static float square(float x) {
  return x * x;  // @square
}

// @comment

extern "C" float sum_squares(const float* values, int count) {
  Layer layer{"第一 layer", {{1, 2}, {3, 4}}, {0.5, 1.5}};  // @first
  float total = 0;
  for (int i = 0; i < count; ++i) {  // @loop
    total += square(values[i]) + 0 * layer.history.size();  // @add
  }
  float later = total;  // @after
  return later;
}

extern "C" float in_pool(const float* values, int count) {
  float total = 0;
  std::thread([&] { total = sum_squares(values, count); }).join();
  return total;
}

extern "C" void crash(float* nowhere) {
  if (nowhere) std::abort();  // @abort
  *nowhere = 1;  // @fault
}

using History = std::vector<float>;

extern "C" int catching(int count) {
  const std::optional<History> some{History{1, 2}}, none;
  try {
    some->at(count);  // @throw
  } catch (const std::exception&) {  // @catch
    return 1;
  }
  return 0;
}

// @end
