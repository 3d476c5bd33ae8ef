/* Seeded random numbers, the same on every platform. */

#ifndef _RANDOM_H_INCLUDED_
#define _RANDOM_H_INCLUDED_


#include <stdint.h>


static inline uint64_t
random_bits(void)
{
    static uint64_t state = 1;

    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;

    return state;
}


static inline size_t
random_below(size_t bound)
{
    return (random_bits() >> 8) % bound;
}


#endif /* _RANDOM_H_INCLUDED_ */
