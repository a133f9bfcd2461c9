/* What many messages have in common: the checksum, versions and stamps. */
#include "st_internal.h"

/* Returns zlib's CRC-32 of some bytes. It goes half a byte at a time, which keeps the table small. */
uint32_t st_crc32(uint32_t seed, const void *bytes, size_t size)
{
    static const uint32_t table[16] = {0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4,
                                       0x4DB26158, 0x5005713C, 0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
                                       0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
    uint32_t crc = ~seed;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        crc = (crc >> 4) ^ table[crc & 15];
        crc = (crc >> 4) ^ table[crc & 15];
    }
    return ~crc;
}

/* Reads the version of a model. */
st_version st_read_version(st_reader *in)
{
    st_version version;
    st_read_array(in, 3, 3);
    version.rows = st_read_natural(in, ST_MOST_NATURAL);
    version.revision = (uint32_t)st_read_natural(in, UINT32_MAX);
    version.digest = (uint32_t)st_read_natural(in, UINT32_MAX);
    return version;
}

/* Writes the version of a model. */
void st_write_version(st_writer *out, st_version version)
{
    st_write_array(out, 3);
    st_write_natural(out, version.rows);
    st_write_natural(out, version.revision);
    st_write_natural(out, version.digest);
}

/* Reads the stamp of a root's message. */
st_stamp st_read_stamp(st_reader *in)
{
    st_stamp stamp;
    st_read_array(in, 3, 3);
    stamp.term = st_read_integer(in);
    stamp.root_rank = st_read_natural(in, ST_MOST_NATURAL);
    stamp.number = (uint32_t)st_read_natural(in, UINT32_MAX);
    st_require(in, stamp.term >= -1 && stamp.term < INT32_MAX);
    return stamp;
}

/* Writes the stamp of a root's message. */
void st_write_stamp(st_writer *out, st_stamp stamp)
{
    st_write_array(out, 3);
    st_write_integer(out, stamp.term);
    st_write_natural(out, stamp.root_rank);
    st_write_natural(out, stamp.number);
}
