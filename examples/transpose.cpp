// Turns xyz triples in a pinned vector into all x, all y and all z on the device, as floats.
//   c++ -std=c++17 transpose.cpp $(pkg-config --cflags --libs forebay)
#include <forebay.hpp>
#include <iostream>

int main() {
  const forebay::device device;
  const forebay::stream stream(device);

  const std::vector<double, forebay::allocator<double>> triples({1, 2, 3, 4, 5, 6},
                                                                forebay::pool::find(device, "pinned"));
  forebay::buffer<float> axes(stream, 6);
  stream.copy_shaped(axes.data(), {2, 1}, triples.data(), {1, 3}, {3, 2});

  const std::vector<float> result = axes.download();
  for (const float value : result) std::cout << value << ' ';
  std::cout << "on " << device.info().name << '\n';
  return result == std::vector<float>{1, 4, 2, 5, 3, 6} ? 0 : 1;
}
