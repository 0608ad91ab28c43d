/* XXH3-128 with seed 0 of each 64 KiB chunk of some ranges: the hashes of the native format.
 *
 * Four threads share a chunk, and never talk to each other. Each keeps two of the algorithm's eight accumulators, and so
 * reads 16 bytes of each 64-byte stripe. A second kernel adds up what they leave. `regenerate` makes kernels.ptx of this,
 * and the simulated driver builds it for the host, with its own KERNEL, INDEX and GLOBAL. */
#ifndef KERNEL
#define KERNEL(name, ...) __attribute__((nvptx_kernel)) void name(__VA_ARGS__)
#define INDEX ((u64)__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#define GLOBAL __attribute__((address_space(1)))
#endif

typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long u64;
typedef u64 lanes __attribute__((vector_size(16)));
typedef const GLOBAL u8 *bytes;

/* The ranges ascend by `first_chunk`, which counts over all of them. */
struct range { u64 addr, len, first_chunk; };
struct halves { u64 low, high; };
struct partial { u64 low, high, any_bit; };

enum { CHUNK = 65536, THREADS_PER_CHUNK = 4, STRIPE = 64, STRIPES_PER_BLOCK = 16, LONGEST_SHORT = 240 };

#define PRIME32_1 0x9e3779b1ul
#define PRIME32_2 0x85ebca77ul
#define PRIME32_3 0xc2b2ae3dul
#define PRIME64_1 0x9e3779b185ebca87ul
#define PRIME64_2 0xc2b2ae3d27d4eb4ful
#define PRIME64_3 0x165667b19e3779f9ul
#define PRIME64_4 0x85ebca77c2b2ae63ul
#define PRIME64_5 0x27d4eb2f165667c5ul

static const u64 FIRST_ACCUMULATORS[8] = {PRIME32_3, PRIME64_1, PRIME64_2, PRIME64_3, PRIME64_4, PRIME32_2, PRIME64_5, PRIME32_1};

static const u64 SECRET[24] = {
    0xbe4ba423396cfeb8, 0x1cad21f72c81017c, 0xdb979083e96dd4de, 0x1f67b3b7a4a44072,
    0x78e5c0cc4ee679cb, 0x2172ffcc7dd05a82, 0x8e2443f7744608b8, 0x4c263a81e69035e0,
    0xcb00c391bb52283c, 0xa32e531b8b65d088, 0x4ef90da297486471, 0xd8acdea946ef1938,
    0x3f349ce33f76faa8, 0x1d4f0bc7c7bbdcf9, 0x3159b4cd4be0518a, 0x647378d9c97e9fc8,
    0xc3ebd33483acc5ea, 0xeb6313faffa081c5, 0x49daf0b751dd0d17, 0x9e68d429265516d3,
    0xfca1477d58be162b, 0xce31d07ad1b8f88f, 0x280416958f3acb45, 0x7e404bbbcafbd7af,
};

/* The 8 bytes from `offset` on. */
static u64 secret(u32 offset) {
    u32 index = offset / 8, shift = offset % 8 * 8;
    return shift ? SECRET[index] >> shift | SECRET[index + 1] << (64 - shift) : SECRET[index];
}

/* A GPU faults on a word that is not aligned. */
__attribute__((noinline)) static u64 read_bytes(bytes from, u32 count) {
    u64 word = 0;
    while (count--)
        word = word << 8 | from[count];
    return word;
}

static u64 read_word(bytes from) { return (u64)from % 8 ? read_bytes(from, 8) : *(const GLOBAL u64 *)from; }

static struct halves multiply(u64 a, u64 b) { return (struct halves){a * b, (unsigned __int128)a * b >> 64}; }

static u64 fold(u64 a, u64 b) {
    struct halves product = multiply(a, b);
    return product.low ^ product.high;
}

static u64 avalanche(u64 hash) {
    hash = (hash ^ hash >> 37) * 0x165667919e3779f9ul;
    return hash ^ hash >> 32;
}

/* The start and the length of a chunk. */
static bytes locate(const GLOBAL struct range *ranges, u64 count, u64 chunk, u32 *len) {
    while (count > 1) {
        u64 half = count / 2;
        ranges += ranges[half].first_chunk <= chunk ? half : 0;
        count -= half;
    }
    u64 offset = (chunk - ranges->first_chunk) * CHUNK;
    *len = ranges->len - offset < CHUNK ? ranges->len - offset : CHUNK;
    return (bytes)(ranges->addr + offset);
}

struct state { u64 first, second, any_bit; };

static void add_stripe(struct state *state, u64 first, u64 second, u64 first_key, u64 second_key) {
    first_key ^= first, second_key ^= second;
    state->first += second + (u64)(u32)first_key * (u32)(first_key >> 32);
    state->second += first + (u64)(u32)second_key * (u32)(second_key >> 32);
    state->any_bit |= first | second;
}

static void scramble(struct state *state, u64 first_key, u64 second_key) {
    state->first = (state->first ^ state->first >> 47 ^ first_key) * PRIME32_1;
    state->second = (state->second ^ state->second >> 47 ^ second_key) * PRIME32_1;
}

KERNEL(offload_rr_accumulate, const GLOBAL struct range *ranges, u64 range_count, u64 chunks, GLOBAL struct partial *partials) {
    u64 thread = INDEX;
    u32 len, lane = thread % THREADS_PER_CHUNK * 2;
    if (thread >= chunks * THREADS_PER_CHUNK)
        return;
    bytes start = locate(ranges, range_count, thread / THREADS_PER_CHUNK, &len) + 8 * lane, next = start;
    if (len <= LONGEST_SHORT)
        return;

    struct state state = {FIRST_ACCUMULATORS[lane], FIRST_ACCUMULATORS[lane + 1], 0};
    u64 keys[STRIPES_PER_BLOCK + 2];
#pragma GCC unroll 18
    for (u32 i = 0; i < STRIPES_PER_BLOCK + 2; i++)
        keys[i] = SECRET[lane + i];
    u32 stripes = (len - 1) / STRIPE;
    /* This is where the time goes. All loads of a block are under way before the first is needed. */
    for (; (u64)start % sizeof(lanes) == 0 && stripes >= STRIPES_PER_BLOCK; stripes -= STRIPES_PER_BLOCK) {
        lanes data[STRIPES_PER_BLOCK];
#pragma GCC unroll 16
        for (u32 i = 0; i < STRIPES_PER_BLOCK; i++, next += STRIPE)
            data[i] = *(const GLOBAL lanes *)next;
#pragma GCC unroll 16
        for (u32 i = 0; i < STRIPES_PER_BLOCK; i++)
            add_stripe(&state, data[i][0], data[i][1], keys[i], keys[i + 1]);
        scramble(&state, keys[STRIPES_PER_BLOCK], keys[STRIPES_PER_BLOCK + 1]);
    }
    for (u32 i = 0; i < stripes; i++, next += STRIPE) {
        u32 key = lane + i % STRIPES_PER_BLOCK;
        add_stripe(&state, read_word(next), read_word(next + 8), SECRET[key], SECRET[key + 1]);
        if (i % STRIPES_PER_BLOCK == STRIPES_PER_BLOCK - 1)
            scramble(&state, keys[STRIPES_PER_BLOCK], keys[STRIPES_PER_BLOCK + 1]);
    }
    next = start + len - STRIPE;
    add_stripe(&state, read_word(next), read_word(next + 8), secret(121 + 8 * lane), secret(129 + 8 * lane));

    partials[thread].low = fold(state.first ^ secret(11 + 8 * lane), state.second ^ secret(19 + 8 * lane));
    partials[thread].high = fold(state.first ^ secret(117 + 8 * lane), state.second ^ secret(125 + 8 * lane));
    partials[thread].any_bit = state.any_bit;
}

/* The algorithm has five more cases, for a chunk that is too short for the accumulators. */

static u64 avalanche_of_xxh64(u64 hash) {
    hash = (hash ^ hash >> 33) * PRIME64_2;
    hash = (hash ^ hash >> 29) * PRIME64_3;
    return hash ^ hash >> 32;
}

static struct halves hash_up_to_3(bytes from, u32 len) {
    u32 low = (u32)from[len / 2] << 24 | (u32)from[0] << 16 | len << 8 | from[len - 1], swapped = __builtin_bswap32(low);
    u32 high = swapped << 13 | swapped >> 19;
    return (struct halves){avalanche_of_xxh64((u32)(low ^ secret(0) ^ secret(4))), avalanche_of_xxh64((u32)(high ^ secret(8) ^ secret(12)))};
}

static struct halves hash_up_to_8(bytes from, u32 len) {
    u64 input = read_bytes(from, 4) | read_bytes(from + len - 4, 4) << 32;
    struct halves hash = multiply(input ^ secret(16) ^ secret(24), PRIME64_1 + 4 * len);
    hash.high += hash.low << 1;
    hash.low ^= hash.high >> 3;
    hash.low = (hash.low ^ hash.low >> 35) * 0x9fb21c651e98df25ul;
    return (struct halves){hash.low ^ hash.low >> 28, avalanche(hash.high)};
}

static struct halves hash_up_to_16(bytes from, u32 len) {
    u64 last = read_word(from + len - 8), keyed = last ^ secret(48) ^ secret(56);
    struct halves mixed = multiply(read_word(from) ^ last ^ secret(32) ^ secret(40), PRIME64_1);
    mixed.high += keyed + (u32)keyed * (PRIME32_2 - 1);
    struct halves hash = multiply((mixed.low + ((u64)(len - 1) << 54)) ^ __builtin_bswap64(mixed.high), PRIME64_2);
    return (struct halves){avalanche(hash.low), avalanche(hash.high + mixed.high * PRIME64_2)};
}

/* Mixes in 16 bytes from each of two places. */
__attribute__((noinline)) static struct halves mix(struct halves hash, bytes one, bytes other, u32 key) {
    u64 a = read_word(one), b = read_word(one + 8), c = read_word(other), d = read_word(other + 8);
    hash.low = (hash.low + fold(a ^ secret(key), b ^ secret(key + 8))) ^ (c + d);
    hash.high = (hash.high + fold(c ^ secret(key + 16), d ^ secret(key + 24))) ^ (a + b);
    return hash;
}

static struct halves hash_up_to_240(bytes from, u32 len) {
    struct halves hash = {len * PRIME64_1, 0};
    if (len <= 128) {
        for (u32 i = (len - 1) / 32 + 1; i--;)
            hash = mix(hash, from + 16 * i, from + len - 16 * (i + 1), 32 * i);
    } else {
        for (u32 i = 0; i < len / 32; i++) {
            hash = mix(hash, from + 32 * i, from + 32 * i + 16, i < 4 ? 32 * i : 32 * (i - 4) + 3);
            if (i == 3)
                hash = (struct halves){avalanche(hash.low), avalanche(hash.high)};
        }
        hash = mix(hash, from + len - 16, from + len - 32, 103);
    }
    return (struct halves){avalanche(hash.low + hash.high), -avalanche(hash.low * PRIME64_1 + hash.high * PRIME64_4 + len * PRIME64_2)};
}

/* A chunk of zeros gets 0. */
KERNEL(offload_rr_finish, const GLOBAL struct range *ranges, u64 range_count, u64 chunks, const GLOBAL struct partial *partials, GLOBAL struct halves *hashes) {
    u64 chunk = INDEX, any_bit = 0;
    u32 len;
    if (chunk >= chunks)
        return;
    bytes from = locate(ranges, range_count, chunk, &len);
    struct halves hash;
    if (len > LONGEST_SHORT) {
        hash = (struct halves){len * PRIME64_1, ~(len * PRIME64_2)};
        for (u64 i = chunk * THREADS_PER_CHUNK; i < (chunk + 1) * THREADS_PER_CHUNK; i++)
            hash.low += partials[i].low, hash.high += partials[i].high, any_bit |= partials[i].any_bit;
        hash = (struct halves){avalanche(hash.low), avalanche(hash.high)};
    } else {
        for (u32 i = 0; i < len; i++)
            any_bit |= from[i];
        hash = len <= 3 ? hash_up_to_3(from, len) : len <= 8 ? hash_up_to_8(from, len) : len <= 16 ? hash_up_to_16(from, len) : hash_up_to_240(from, len);
    }
    hashes[chunk].low = any_bit ? hash.low : 0;
    hashes[chunk].high = any_bit ? hash.high : 0;
}
