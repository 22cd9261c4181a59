"""How large a model may be. Each limit is far above what real models need, and is checked before memory is spent."""

FILE_BYTES = 2**31 - 1  # protobuf's own limit on one message
TEXT_BYTES = 2**29
NODES = 5_000_000  # also after every call has been replaced by the function's body
CONSTANT_BYTES = 2**33  # all of a graph's constants, once their repeated last values are written out
NESTING = 48  # loops within loops, and calls within calls
OP_PARTS = 2**16  # the outputs of one op, or the lengths that it is given
