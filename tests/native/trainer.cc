#include <cstdio>
#include <cstdlib>
#include <unistd.h>

extern "C" float sum_squares(const float* values, int count);

volatile bool waits = false;

int main(int count, char** words) {
  const float batch[] = {1, 2, 3};  // @main
  std::printf("%s|%s|%s\n", words[1], words[2], std::getenv("RATE"));
  const float loss = sum_squares(batch, 3);  // @call
  while (waits) usleep(1000);  // @wait
  std::printf("%g\n", loss);
  return 9;
}
