/* The codes in which a summary's integers travel. Their lengths depend on integers alone. */
#include "st_summary.h"

#define MOST_BITS 52 /* of an integer, after its first */
#define MOST_UNARY 4
#define MOST_EXPONENT 400
#define MOST_STEPS 0x1p44f

/* Fails the tape unless a condition holds, and returns whether it is still sound. */
bool st_tape_require(st_tape *tape, bool holds)
{
    tape->has_failed |= !holds;
    return !tape->has_failed;
}

/* Returns the number of bits in a value, without its leading zeros. */
int st_bit_length(uint64_t value)
{
    int length = 0;
    for (; value; value >>= 1) length++;
    return length;
}

/* Returns the order of the code that suits a count of about this size. */
int st_order_for(uint64_t count)
{
    return st_bit_length(count >> 1);
}

/* Codes the low bits of a value. */
uint64_t st_code_bits(st_tape *tape, uint64_t value, int n_bits)
{
    uint64_t coded = 0;
    if (!st_tape_require(tape, (tape->at + (uint32_t)n_bits + 7) / 8 <= tape->size)) return 0;
    for (int done = 0; done < n_bits;) {
        uint32_t byte = tape->at / 8;
        int used = (int)(tape->at % 8), count = ST_MIN(8 - used, n_bits - done);
        unsigned bits = tape->out ? (unsigned)(value >> done) : (unsigned)tape->in[byte] >> used;
        bits &= (1u << count) - 1;
        if (tape->out) tape->out[byte] = (uint8_t)((used ? tape->out[byte] : 0u) | bits << used);
        coded |= (uint64_t)bits << done;
        tape->at += (uint32_t)count;
        done += count;
    }
    return coded;
}

/* Codes a flag in one bit. */
bool st_code_flag(st_tape *tape, bool flag)
{
    return st_code_bits(tape, flag, 1);
}

/* Codes a count as that many zeros and then a one. A run of `most` zeros ends without one. */
static int code_unary(st_tape *tape, int count, int most)
{
    int zeros = 0;
    while (zeros < most && !st_code_flag(tape, zeros == count) && !tape->has_failed) zeros++;
    return zeros;
}

/* Codes a natural number below 2^53, in the Exp-Golomb code of this order. */
uint64_t st_code_natural(st_tape *tape, uint64_t value, int order)
{
    uint64_t least = (uint64_t)1 << order;
    int n_bits = order + code_unary(tape, st_bit_length((value + least) >> order) - 1, MOST_BITS + 1);
    if (!st_tape_require(tape, n_bits <= MOST_BITS)) return 0;
    return ((uint64_t)1 << n_bits) + st_code_bits(tape, value + least, n_bits) - least;
}

/* Codes a natural number, which must be at most `most`. */
uint32_t st_code_count(st_tape *tape, uint32_t count, int order, uint32_t most)
{
    uint64_t coded = st_code_natural(tape, count, order);
    return st_tape_require(tape, coded <= most) ? (uint32_t)coded : 0;
}

/* Codes a natural number in the Rice code of this order, which is shorter near 2^order. */
uint64_t st_code_rice(st_tape *tape, uint64_t value, int order)
{
    uint64_t quotient = (uint64_t)code_unary(tape, (int)ST_MIN(value >> order, MOST_UNARY), MOST_UNARY);
    if (quotient == MOST_UNARY) quotient += st_code_natural(tape, (value >> order) - MOST_UNARY, 0);
    st_tape_require(tape, quotient >> (MOST_BITS - order) == 0);
    uint64_t remainder = st_code_bits(tape, value, order);
    return tape->has_failed ? 0 : quotient << order | remainder;
}

/* Codes an integer, for which 0, -1, 1, -2 become the natural numbers 0, 1, 2, 3. */
int64_t st_code_signed(st_tape *tape, int64_t value, int order)
{
    uint64_t folded =
        st_code_natural(tape, value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1, order);
    return folded & 1 ? -1 - (int64_t)(folded >> 1) : (int64_t)(folded >> 1);
}

/* Codes a number as a whole multiple of `step`. */
float st_code_in_steps(st_tape *tape, float value, float step, int order)
{
    return step * (float)st_code_signed(tape, tape->out ? st_whole(value / step) : 0, order);
}

/* Codes the exponent of the greatest power of two that is at most a positive number, and returns it. */
int st_code_exponent(st_tape *tape, float value, int usual_exponent)
{
    int above = 128;
    if (isfinite(value)) frexpf(value, &above);
    int64_t exponent = usual_exponent + st_code_signed(tape, ST_MAX(above - 1, -126) - usual_exponent, 2);
    return st_tape_require(tape, exponent >= -MOST_EXPONENT && exponent <= MOST_EXPONENT) ? (int)exponent : 0;
}

/* Returns a power of two. It is never 0, but it is infinite if it is too large for a float. */
float st_power_of_two(int exponent)
{
    return st_float_of((uint32_t)(ST_CLIP(exponent, -126, 128) + 127) << 23);
}

/* Rounds a number to an integer that any code can hold. NAN gives 0. */
int64_t st_whole(float value)
{
    /* Most values fit 32 bits, which a chip converts in one instruction. */
    if (fabsf(value) < 0x1p30f) return (int32_t)rintf(value);
    return isnan(value) ? 0 : (int64_t)ST_CLIP(value, -MOST_STEPS, MOST_STEPS);
}
