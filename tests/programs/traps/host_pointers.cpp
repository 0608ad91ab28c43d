// A mapped object holds the host's pointers. With "member" or "rows", the kernel follows one, which only works where the
// host is the device.
#include <cstdio>
#include <string>
#include <vector>

struct Model {
    std::vector<int> history = std::vector<int>(1 << 22, 3);
    const int *first = history.data();
    int steps = 5;
    virtual ~Model() = default;
};

int main(int argc, char **argv) {
    std::string mode = argc > 1 ? argv[1] : "";
    Model model;
    int result = 0;
    if (mode == "rows") {
        const int *rows[2] = {model.first, model.first + 1};
#pragma omp target map(to : rows) map(result)
        result = *rows[1];
    } else {
        bool follows = mode == "member";
#pragma omp target map(to : model) map(result)
        result = follows ? *model.first : model.steps;
    }
    std::printf("%d\n", result);
}
