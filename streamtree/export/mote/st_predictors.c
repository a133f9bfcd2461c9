/* Unpacking a leaf's predictor, and the trunk.
 *
 * Both are MessagePack, and keep most of their numbers in strings of bytes, the lowest first. A leaf for
 * classes takes a byte for each mean, spread, category and slope. A leaf for a number takes small integers.
 */
#include "st_wire.h"

/* For a normal distribution, a usual range ends this many standard deviations from the mean. */
#define USUAL_DEVIATIONS 11.5f
/* Without wild readings, the fences lie this many of its lengths outside it. */
#define WILD_LENGTHS 3.0f

/* Takes an unsigned integer of this many bytes, the least significant first. */
static uint64_t take_word(st_reader *in, size_t size)
{
    st_bytes bytes = st_read_raw(in, size);
    uint64_t word = 0;
    while (bytes.size) word = word << 8 | bytes.start[--bytes.size];
    return word;
}

/* Takes a float of 4 or 8 bytes, which must be a number. */
static float take_float(st_reader *in, size_t size)
{
    uint64_t bits = take_word(in, size);
    float value = size == 4 ? st_float_of((uint32_t)bits) : st_float_below(bits);
    return st_require(in, !isnan(value)) ? value : 0;
}

/* Reads an array that has either `length` counts or none, and returns its length. */
static size_t read_counts(st_reader *in, uint32_t *counts, size_t length)
{
    size_t found = st_read_array(in, 0, length);
    for (size_t i = 0; i < found; i++) {
        uint64_t count = st_read_natural(in, UINT64_MAX);
        counts[i] = (uint32_t)ST_MIN(count, UINT32_MAX);
    }
    return st_require(in, found == 0 || found == length) ? found : 0;
}

/* Takes the fences of the features that have had wild readings, up to the end of the bytes. */
static void take_fences(st_reader *in, st_predictor *predictor)
{
    while (in->at != in->end && !in->has_failed) {
        uint64_t feature = take_word(in, 4);
        float low = take_float(in, 8), length = take_float(in, 4);
        if (!st_require(in, feature < ST_FEATURES && !st_rooms[feature])) return;
        predictor->wild_lows[st_indices[feature]] = low;
        predictor->wild_highs[st_indices[feature]] = low + length;
    }
}

/* Sets a feature's usual range, and gives it the widest fences if it has none. */
static void set_range(st_predictor *predictor, int numeric, float centre, float half)
{
    predictor->lows[numeric] = centre - half;
    predictor->highs[numeric] = centre + half;
    if (predictor->wild_lows[numeric] == predictor->wild_highs[numeric]) {
        predictor->wild_lows[numeric] = centre - (1 + 2 * WILD_LENGTHS) * half;
        predictor->wild_highs[numeric] = centre + (1 + 2 * WILD_LENGTHS) * half;
    }
}

#if ST_CLASSES

/* Takes a signed byte. */
static int take_code(st_reader *in)
{
    int code = (int)take_word(in, 1);
    return code < 128 ? code : code - 256;
}

/* Takes the next of some floats of 4 bytes. If that is a NAN, the value is the next of 8 bytes in `wide`. */
static float take_either(st_reader *narrow, st_reader *wide)
{
    float value = st_float_of((uint32_t)take_word(narrow, 4));
    return isnan(value) ? take_float(wide, 8) : value;
}

/* Takes a linear model, up to the end of the bytes. Slopes travel multiplied by the features' spreads. The
 * caller leaves those in the first class's row of slopes, which is spare because that class scores 0. */
static void take_linear(st_reader *in, st_linear *model)
{
    float *spreads = model->slopes[0];
    if (ST_LINEAR && in->at != in->end) {
        model->is_fitted = take_float(in, 4) > 0;
        bool has_gaps = in->end - in->at > (ST_CLASSES - 1) * (5 + ST_VALUES);
        for (int label = 1; label < ST_CLASSES; label++) {
            model->intercepts[label] = take_float(in, 4);
            float step = ldexpf(1, take_code(in));
            for (int numeric = 0; numeric < ST_VALUES; numeric++) {
                float effect = step * (float)take_code(in);
                model->slopes[label][numeric] = spreads[numeric] > 0 ? effect / spreads[numeric] : 0;
            }
            for (int numeric = 0; numeric < ST_VALUES && has_gaps; numeric++) {
                model->gaps[label][numeric] = step * (float)take_code(in);
            }
        }
    }
    memset(model->slopes[0], 0, sizeof model->slopes[0]);
}

/* Unpacks one feature's Gaussians, and then sets its range and its scale from those of all classes together.
 * `codes` has a row of means for each class that is present, and then such rows of spreads. */
static void unpack_feature(st_predictor *predictor, int numeric, float origin, float step, st_bytes codes)
{
    /* A spread's code counts eighths of an octave, from 16 octaves below the step. */
    static const float eighths[] = {1.0f,       1.0905077f, 1.1892071f, 1.2968396f,
                                    1.4142136f, 1.5422108f, 1.6817928f, 1.8340081f};
    float seen = 0, mean = 0, squares = 0; /* in steps from the origin */
    size_t at = (size_t)numeric;
    for (int label = 0; label < ST_CLASSES; label++) {
        float weight = (float)predictor->quarter_weights[label];
        int code = weight > 0 ? codes.start[codes.size / 2 + at] : 0;
        predictor->spreads[label][numeric] = -1;
        if (code) {
            float spread = code > 1 ? eighths[code % 8] * (float)((uint32_t)1 << code / 8) * 0x1p-16f : 0;
            float distance = codes.start[at] - mean;
            predictor->means[label][numeric] = origin + step * codes.start[at];
            predictor->spreads[label][numeric] = step * spread;
            squares += weight * (spread * spread + distance * distance * (seen / (seen + weight)));
            seen += weight;
            mean += distance * (weight / seen);
        }
        at += weight > 0 ? ST_NUMERIC : 0;
    }
    float centre = seen > 0 ? origin + step * mean : 0, spread = seen > 0 ? step * sqrtf(squares / seen) : 0;
    /* If most of a class's readings are wild, its Gaussian includes them. The fences are then the guide. */
    float length = predictor->wild_highs[numeric] - predictor->wild_lows[numeric];
    if (length > 0 && spread > length / 2) {
        centre = predictor->wild_lows[numeric] + length / 2;
        spread = length / USUAL_DEVIATIONS;
    }
    set_range(predictor, numeric, centre, USUAL_DEVIATIONS * spread);
    if (ST_LINEAR) {
        predictor->model.centres[numeric] = centre;
        predictor->model.slopes[0][numeric] = spread;
    }
}

/* Takes the Gaussians and the fences, up to the end of the bytes. */
static void take_gaussians(st_reader *in, st_predictor *predictor, size_t n_present)
{
    /* A feature cannot be unpacked until the fences have come, so `lows` holds its origin until then. */
    st_reader origins = st_reader_of(st_read_raw(in, 4 * ST_NUMERIC));
    for (int numeric = 0; numeric < ST_NUMERIC; numeric++) {
        predictor->lows[numeric] = take_either(&origins, in);
    }
    st_reader exponents = st_reader_of(st_read_raw(in, ST_NUMERIC));
    st_bytes codes = st_read_raw(in, 2 * n_present * ST_NUMERIC);
    take_fences(in, predictor);
    for (int numeric = 0; numeric < ST_NUMERIC && !in->has_failed; numeric++) {
        unpack_feature(predictor, numeric, predictor->lows[numeric], ldexpf(1, take_code(&exponents)), codes);
    }
}

/* Returns the last place that has the greatest of some counts, or 0 if there are none. */
static size_t place_of_greatest(const uint32_t *counts, size_t length)
{
    size_t best = 0;
    for (size_t i = 1; i < length; i++) best = counts[i] >= counts[best] ? i : best;
    return best;
}

/* Reads a predictor, and returns whether its strings of bytes are valid. */
static bool read_predictor(st_reader *in, st_predictor *predictor)
{
    size_t n_weights = read_counts(in, predictor->quarter_weights, ST_CLASSES), n_present = 0;
    size_t n_hits = read_counts(in, predictor->hits, ST_LEVELS);
    st_reader gaussians = st_reader_of(st_read_bytes(in));
    st_reader shares = st_reader_of(st_read_bytes(in));
    st_reader model = st_reader_of(st_read_bytes(in));
    predictor->errors = (uint32_t)st_read_natural(in, UINT32_MAX);
    predictor->hit_column = (uint16_t)(n_hits ? ST_CLASSES + place_of_greatest(predictor->hits, n_hits)
                                              : place_of_greatest(predictor->quarter_weights, n_weights));
    for (int label = 0; label < ST_CLASSES; label++) n_present += predictor->quarter_weights[label] > 0;
    if (!n_present) return true;
    if (ST_MAJORITY_ONLY) {
        take_fences(&gaussians, predictor);
        return st_read_all(&gaussians);
    }
    take_gaussians(&gaussians, predictor, n_present);
    for (int category = 0; category < ST_CATEGORIES; category++) {
        for (int label = 0; label < ST_CLASSES; label++) {
            predictor->share_roots[category][label] =
                (uint8_t)take_word(&shares, predictor->quarter_weights[label] > 0);
        }
    }
    take_linear(&model, &predictor->model);
    return n_hits && st_read_all(&gaussians) && st_read_all(&shares) && st_read_all(&model);
}

/* Takes the trunk's model, after the centres of all features and then their spreads. */
static void take_trunk(st_reader *in, st_linear *model)
{
    st_reader narrow = st_reader_of(st_read_raw(in, 2 * 4 * ST_FEATURES));
    float *rows[2] = {model->centres, model->slopes[0]};
    for (int row = 0; row < 2; row++) {
        for (int feature = 0; feature < ST_FEATURES; feature++) {
            float value = take_either(&narrow, in);
            if (!st_rooms[feature]) rows[row][st_indices[feature]] = value;
        }
    }
    take_linear(in, model);
}

#else

/* Reads a linear model, and the usual ranges of its `predictor` if it has one. Returns its effects' step. */
static float read_linear(st_reader *in, st_linear *model, st_predictor *predictor)
{
    float *halves = model->gaps[0]; /* of the ranges, until the gaps come */
    st_read_array(in, 7, 7);
    st_read_array(in, ST_VALUES, ST_VALUES);
    for (int numeric = 0; numeric < ST_VALUES; numeric++) {
        if (!st_read_nil(in)) {
            int32_t exponent = st_read_integer(in); /* the half is the root of 2 to this power */
            int is_odd = exponent % 2 != 0;
            exponent = (exponent - is_odd) / 2;
            halves[numeric] = ldexpf(is_odd ? 1.4142136f : 1, (int)ST_CLIP(exponent, -126, 127));
        }
    }
    st_read_array(in, ST_VALUES, ST_VALUES);
    for (int numeric = 0; numeric < ST_VALUES; numeric++) {
        model->centres[numeric] = halves[numeric] / 16 * st_read_number(in);
        if (predictor) set_range(predictor, numeric, model->centres[numeric], halves[numeric]);
    }
    model->is_fitted = st_read_natural(in, UINT64_MAX) > 0;
    model->intercepts[0] = st_read_number(in);
    float step = st_read_number(in);
    st_read_array(in, ST_VALUES, ST_VALUES);
    for (int numeric = 0; numeric < ST_VALUES; numeric++) {
        model->slopes[0][numeric] = st_read_number(in) * (halves[numeric] > 0 ? step / halves[numeric] : 1);
    }
    st_read_array(in, ST_VALUES, ST_VALUES);
    for (int numeric = 0; numeric < ST_VALUES; numeric++) model->gaps[0][numeric] = step * st_read_number(in);
    return step;
}

/* Reads a leaf's own record. Those from earlier releases lack its last fields. */
static void read_leaf(st_reader *in, st_predictor *predictor)
{
    size_t length = st_read_array(in, 5, 7);
    predictor->mean = st_read_number(in);
    st_reader losses = st_reader_of(st_read_bytes(in));
    for (int level = 0; level < ST_LEVELS; level++) {
        predictor->losses[level] = fmaxf(take_float(&losses, 4), 0);
    }
    float step = st_read_nil(in) ? 0 : read_linear(in, &predictor->model, predictor);
    size_t n_categories = st_read_array(in, 0, ST_CATEGORIES);
    for (size_t category = 0; category < n_categories; category++) {
        float root = st_read_number(in);
        predictor->category_weights[category] = root * root;
    }
    st_read_array(in, n_categories, n_categories);
    for (size_t category = 0; category < n_categories; category++) {
        predictor->category_effects[category] = step * st_read_number(in);
    }
    st_reader range = st_reader_of(length > 5 ? st_read_bytes(in) : st_read_raw(in, 0));
    bool has_range = range.at != range.end;
    float reach = ST_MOST_DEVIATIONS * predictor->losses[0];
    predictor->least = has_range ? take_float(&range, 4) : predictor->mean - reach;
    predictor->greatest = has_range ? take_float(&range, 4) : predictor->mean + reach;
    st_reader fences = st_reader_of(length > 6 ? st_read_bytes(in) : st_read_raw(in, 0));
    take_fences(&fences, predictor);
    st_require(in, n_categories == 0 || n_categories == ST_CATEGORIES);
    st_require(in, st_read_all(&losses) && st_read_all(&range) && st_read_all(&fences));
}

/* Reads a predictor, and returns whether its string of bytes is valid. The fields for classes are empty. */
static bool read_predictor(st_reader *in, st_predictor *predictor)
{
    read_counts(in, predictor->quarter_weights, 1);
    st_read_array(in, 0, 0);
    st_read_bytes(in);
    st_read_bytes(in);
    st_reader leaf = st_reader_of(st_read_bytes(in));
    st_read_natural(in, 0);
    if (predictor->quarter_weights[0]) read_leaf(&leaf, predictor);
    return st_read_all(&leaf);
}

/* Takes the trunk's model. */
static void take_trunk(st_reader *in, st_linear *model)
{
    read_linear(in, model, NULL);
}

#endif

/* Unpacks a predictor, and returns whether it is valid. No bytes give a blank one. A number that is too large
 * for a float may leave others infinite or NAN. */
bool st_unpack_predictor(st_bytes packed, st_predictor *predictor)
{
    st_reader in = st_reader_of(packed);
    memset(predictor, 0, sizeof *predictor);
    return !packed.size || (st_read_array(&in, 6, 6) && read_predictor(&in, predictor) && st_read_all(&in));
}

/* Unpacks a trunk, and returns whether it is valid. No bytes give all zeros. */
bool st_unpack_trunk(st_bytes packed, st_trunk *trunk)
{
    st_reader in = st_reader_of(packed);
    memset(trunk, 0, sizeof *trunk);
    if (!packed.size) return true;
    st_read_array(&in, 3, 3);
    st_require(&in, st_read_natural(&in, ST_TRUNK) == ST_TRUNK);
    st_require(&in, read_counts(&in, trunk->class_rows, ST_GROUPS) > 0);
    st_reader model = st_reader_of(st_read_bytes(&in));
    if (ST_LINEAR && model.at != model.end) take_trunk(&model, &trunk->model);
    return st_read_all(&in) && st_read_all(&model);
}
