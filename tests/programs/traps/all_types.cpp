// Data of every kind of type. With WRONG, some bit-fields get other values.
#include <cstdint>
#include <cstdio>

enum class Sign : int8_t { minus = -1 };
enum Colour { red, green, blue };

struct Base {
    int hidden;
    unsigned inherited : 9;
};

struct Cell : Base {
    unsigned count : 24;
    int level : 8;
    int low : 3, high : 5;
    bool is_set : 1;
    Colour colour : 2;
    __int128 wide_bits : 70;
    int hidden;
    int8_t tiny;
    char letter;
    bool flag;
    Sign sign;
    _BitInt(7) odd;
    _Float16 half;
    __bf16 brain;
    long double extended;
    __int128 wide;
    _Complex float z;
    union {
        int i;
        float f;
    } either;
    short table[2][3];
};

struct __attribute__((packed)) Packed {
    char tag;
    double mass;
    unsigned char lead : 3;
    int64_t straddling : 63;
};

struct Holder {
    int8_t *data;
};

int main() {
    static Cell cells[2];
    Packed packed[2] = {};
    int8_t bytes[2][3] = {}, held[2] = {}, step = -3;
    Holder holder = {held};
    long double extended[2] = {};
    double grid[4][3] = {};
    float factor = 0.5;
#ifdef WRONG
    const int error = 1;
#else
    const int error = 0;
#endif
#pragma omp target map(cells, packed, bytes, holder, holder.data[0 : 2], extended, grid[1 : 2])
    for (int i = 0; i < 2; i++) {
        Cell &it = cells[i];
        it.Base::hidden = 1, it.hidden = 2, it.inherited = 300;
        it.count = 1000 + 70000 * error * i, it.level = -1, it.low = -4, it.high = 15 - error * i;
        it.is_set = it.flag = true, it.colour = blue, it.sign = Sign::minus;
        it.tiny = it.letter = it.odd = step, it.half = -1.5f, it.brain = -1.5f, it.extended = -1.5f;
        it.wide = it.wide_bits = 1000, it.either.i = 1000, __imag__ it.z = 2, it.table[1][0] = 7;
        packed[i] = {'a', 2.5, 5, -(1LL << 61) - 1};
        bytes[i][2] = holder.data[i] = step;
        extended[i] = 1 + 0x1p-63L;
        grid[i + 1][2] = factor * (i + 1);
    }
    std::printf("%u\n", cells[0].count);
}
