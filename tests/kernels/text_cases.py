"""Cases for the ops on strings and records."""

import numpy as np
from kernel_cases import case, f32, f64, i32, i64, ints, reals, x

from loopgrad import protos
from loopgrad.protos import Shape

STRING = protos.DataType.of(object)


def texts(items):
    array = np.array(items, object)
    for index, item in np.ndenumerate(array):
        array[index] = item.encode() if isinstance(item, str) else item
    return array


SENTENCES = texts(["The  Film, wasn't GOOD!", "", " Ünï ΟΔΟΣ straße\t\n", "a,,b,", "12.5 x_y\nz\n"])
BROKEN = texts([b"a\xffb\0", b"\xe2\x82 \xf0\x9f\x98\x80\x01", b""])


def basics():
    case("StringLower StringUpper StringStrip StringLength EncodeBase64", SENTENCES)
    case("StringLower StringUpper", SENTENCES, encoding="utf-8")
    case("StringLength", SENTENCES, unit="UTF8_CHAR")
    case("EncodeBase64", BROKEN, pad=True)
    case("DecodeBase64", texts(["YQ", "YQ==", "-_-_", ""]))
    case("DecodeBase64", texts(["a$"]))
    for unit in ("BYTE", "UTF8_CHAR"):
        case("Substr", texts(["héllo", "wörld!"]), ints([[1, -3], [0, 5]]), ints([[2, 9], [-1, 1]]), unit=unit)
    case("Substr", texts("ab"), 3, 1)
    grid = texts([["a", "b", ""], ["c", "d", "e"]])
    case("StringJoin", (grid, texts("-"), grid), separator=", ")
    for axes in ([0], [-1], [0, 1], [1, 0]):
        case("ReduceJoin", grid, axes, separator="+", keep_dims=axes == [0])
    case("UnsortedSegmentJoin", grid, ints([2, 2]), 3, separator=" ")
    for separator in ("", ",", ", "):
        case("StringSplit", SENTENCES, texts(separator), skip_empty=separator != ",")
        for most in (-1, 0, 1, 2):
            case("StringSplitV2", np.append(SENTENCES, texts(["one ", "one"])), texts(separator), maxsplit=most)
    for pad, keep in ((0, False), (0, True), (-1, False), (1, True)):
        settings = {"separator": "|", "left_pad": "<", "right_pad": ">", "ngram_widths": [2, 5] if pad else [3, 2]}
        words = texts(list("abcde")), ints([0, 4, 4, 5], i64)
        case("StringNGrams", *words, pad_width=pad, preserve_short_sequences=keep, **settings)


def numbers():
    case("StringToNumber", texts([" 1.5 ", "-inf", "1e60", "0x10", "+3", ".5"]))
    case("StringToNumber", texts(["-7", " 12"]), out_type=i64)
    for wrong in ("1.5", "", "1_0", "3000000000"):
        case("StringToNumber", texts(wrong), out_type=i32)
    for settings in ({}, {"precision": 2, "scientific": True}, {"shortest": True}, {"width": 12, "fill": "0"}):
        case("AsString", reals([1.5, -1e-3, 123456.7, np.inf]), **settings)
    case("AsString", ints([-3, 2**40], i64), width=4)
    case("AsString", np.array([True, False]))
    case("DecodeRaw", texts([b"\1\0\0\0\2\0\0\3", b"abcdefgh"]), out_type=i32, little_endian=False)
    case("DecodeRaw", texts(x(3).tobytes()), out_type=f32)
    case("DecodeRaw", texts([b"ab", b"abcd"]), out_type=np.dtype("u1"))
    case("DecodePaddedRaw", texts([b"ab", b"abcdef"]), 4, out_type=np.dtype("i2"))


def expressions():
    punctuation = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'
    for pattern, rewrite in [
        (punctuation, ""),
        (r"[[:punct:]]|[^[:^space:]]+", "_"),
        (r"(\w+)\s+(\S)", r"\2\\\1\0"),
        (r"\p{Lu}\PL|\pN+|[^\p{Ll}\d ]", "#"),
        (r"x*", "-"),
        (r"\b|$", "|"),
        (r"(?m)^.|(?i)ÜN|g(?-i)OOD", "<>"),
        (r"(?s:\n.)|\Q, w\E|\x{df}|\141{1,2}?|[]a-]", "."),
        (r"(?U)(?P<first>.+)\z|[\W]{,2}", r"[\1]"),
    ]:
        case("StaticRegexReplace", SENTENCES, pattern=pattern, rewrite=rewrite)
    case("StaticRegexReplace", BROKEN, pattern="[^a]", rewrite="?")
    case("RegexReplace", SENTENCES, texts("[aeo]"), texts("*"), replace_global=False)
    case("RegexReplace", SENTENCES, texts("(a"), texts(""))
    case("StaticRegexFullMatch", SENTENCES, pattern=r"a.*|.*z$|")
    case("RegexFullMatch", SENTENCES, texts("(?i)the.*"))


def code_points():
    for errors in ("replace", "ignore", "strict"):
        case("UnicodeDecode UnicodeDecodeWithOffsets", BROKEN, input_encoding="UTF-8", errors=errors)
        points = ints([72, 0x1F600, 0xD800, 233]), ints([0, 1, 1, 4], i64)
        case("UnicodeEncode", *points, output_encoding="UTF-8", errors=errors)
    case("UnicodeDecodeWithOffsets", SENTENCES, input_encoding="utf8", replace_control_characters=True, Tsplits=i32)
    case("UnicodeTranscode", BROKEN, input_encoding="UTF-8", output_encoding="UTF-16-BE", replacement_char=63)


def buckets():
    data = np.random.RandomState(0).bytes(200)
    words = texts([data[:n] for n in (*range(10), 15, 16, 17, 32, 33, 63, 64, 65, 127, 128, 129, 200)])
    case("StringToHashBucket StringToHashBucketFast", words, num_buckets=2**62 + 1)
    case("StringToHashBucketStrong", words, num_buckets=1009, key=[133, -137])
    sparse = (ints([[0, 0], [0, 1], [2, 0]], i64),), (texts(["a", "b", "c"]),), (ints([3, 2], i64),)
    dense = ints([[1, -2], [3, 4], [5, 6]], i64), texts([["p"], ["q"], ["r"]])
    case("SparseCrossV2", *sparse, dense, texts("/"), N=1)
    for is_hashed, count in ((False, 0), (True, 0), (True, 97)):
        kind = i64 if is_hashed else STRING
        settings = {"hashed_output": is_hashed, "num_buckets": count, "hash_key": 956888297470}
        case("SparseCross", *sparse, dense, N=1, out_type=kind, internal_type=i64, **settings)
        rows = (texts(["u", "v", "w"]),), (ints([0, 1, 1, 3], i64),)
        settings |= {"input_order": "DRSD", "out_values_type": kind, "out_row_splits_type": i64}
        case("RaggedCross", *rows, *sparse, dense, **settings)


def feature(values):
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
    return protos.message_class("Feature")(**{kind: {"value": values}})


def example(lists=None, **features):
    feature_list = protos.message_class("FeatureList")
    steps = {key: feature_list(feature=map(feature, rows)) for key, rows in (lists or {}).items()}
    context = {"feature": {key: feature(values) for key, values in features.items()}}
    record = protos.message_class("SequenceExample")(
        context=context, feature_lists={"feature_list": steps} if steps else None
    )
    return record.SerializeToString(deterministic=True)


def records():
    batch = texts(
        [example(age=[3.5, 1.0], tags=[b"a", b"b\0"], ids=[1, 2, 3, 4], sizes=[0.5]), example(ids=[-5, 6]), example()]
    )
    none, pair = texts([]), reals([8, 9])
    types = {"sparse_types": [STRING], "Tdense": [f32, i64], "dense_shapes": [Shape((2,)), Shape((None, 2))]}
    keys = texts(["tags"]), texts(["age", "ids"]), texts(["sizes"])
    ragged = {"num_sparse": 1, "ragged_value_types": [f32], "ragged_split_types": [i32], "differentiated": None}
    for serialized in (batch, batch[:1].reshape(()), batch[:0], texts([b"\xff"])):
        case("ParseExampleV2", serialized, none, *keys, (pair, ints(-1, i64)), **types, **ragged)
    case("ParseExampleV2", batch, none, *keys, (reals([]), ints(-1, i64)), **types, **ragged)
    case(
        "ParseExampleV2",
        batch,
        none,
        texts(["sizes"]),
        keys[1],
        texts(["absent"]),
        (pair, ints(0, i64)),
        **types,
        **ragged,
    )
    case("ParseExample", batch, none, (texts("tags"),), (texts("age"), texts("ids")), (pair, ints(0, i64)), **types)
    single = {"num_sparse": 1, "sparse_keys": ["tags"], "dense_keys": ["age", "ids"]}
    case("ParseSingleExample", batch[:1].reshape(()), (pair, ints(0, i64)), **types, **single)
    steps = {"frames": [[1.0, 2.0], [3.0, 4.0]], "words": [[b"x"], [b"y", b"z"]], "marks": [[1, 2], [3]]}
    batch = texts([example(steps, size=[2]), example({"words": [[b"w"]]}, size=[0])])
    settings = {"Tcontext_dense": [i64], "context_dense_shapes": [Shape(())], "feature_list_dense_types": [f32]}
    settings |= {"feature_list_dense_shapes": [Shape((2,))], "feature_list_sparse_types": [STRING]}
    settings |= {"feature_list_ragged_value_types": [i64], "feature_list_ragged_split_types": [i64]}
    settings |= {"Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}
    keys = none, texts(["size"]), none, texts(["words"]), texts(["frames"]), texts(["marks"])
    for serialized, may_lack in ((batch, True), (batch, False), (batch[:1].reshape(()), False)):
        settings["outputs"] = None if serialized.shape else 7  # For one record, TensorFlow sets no outer splits.
        case("ParseSequenceExampleV2", serialized, none, *keys, np.array([may_lack]), (ints([], i64),), **settings)
    defaults = reals([], f64), texts(["none"]), ints([7])
    case("DecodeCSV", texts(['1.5,"a,""b""",3', " 2,,NA"]), defaults, na_value="NA", differentiated=None)
    case("DecodeCSV", texts('0;1;";x;4'), defaults, field_delim=";", use_quote_delim=False, select_cols=[1, 2, 4])
    case("DecodeCSV", texts([",a,1"]), defaults)
    case("DecodeCSV", texts(["1,a"]), defaults)


for _family in (basics, numbers, expressions, code_points, buckets, records):
    _family()
