"""Parquet files with the faults of other writers, which pyarrow will not make."""

MODERN = "parquet-mr version 1.13.1 (build 0)"
INT32, BYTES, FIXED_BYTES = 1, 6, 7


class Long(int):
    pass


def unsigned(number):
    made = bytearray()
    while number > 127:
        made.append(number & 127 | 128)
        number >>= 7
    return bytes([*made, number])


def encoded(value):
    """A value's code and bytes in Thrift's compact form. A dict is a struct, by the numbers of its fields."""
    match value:
        case bool():
            return 1, bytes([2 - value])
        case int():
            return 6 if isinstance(value, Long) else 5, unsigned(2 * value if value >= 0 else -2 * value - 1)
        case bytes():
            return 8, unsigned(len(value)) + value
        case list():
            codes, items = zip(*map(encoded, value), strict=True)
            return 9, b"".join([bytes([16 * len(value) + codes[0]]), *items])
    made = b""
    for before, number in zip([0, *value], value, strict=False):
        code, body = encoded(value[number])
        made += bytes([16 * (number - before) + code]) + body
    return 12, made + b"\0"


def write(path, cells, *, column=None, writer=MODERN, statistics=None, index=None, total=None, rows=None):
    """One required column, `v`, in one plain page. `total` and `rows` are the footer's and the group's."""
    column = dict(sorted(({1: INT32, 3: 0, 4: b"v"} | (column or {})).items()))
    body, count = b"".join(cells), len(cells)
    page = encoded({1: 0, 2: len(body), 3: len(body), 5: {1: count, 2: 0, 3: 3, 4: 3}})[1] + body
    size, data = Long(len(page)), b"PAR1" + page
    about = {1: column[1], 2: [0], 3: [b"v"], 4: 0, 5: Long(count), 6: size, 7: size, 9: Long(4)}
    chunk = {2: Long(4), 3: about | ({12: statistics} if statistics else {})}
    for field, part in {4: {1: [{1: Long(4), 2: len(page), 3: Long(0)}]}, 6: index}.items() if index else ():
        chunk |= {field: Long(len(data)), field + 1: len(encoded(part)[1])}
        data += encoded(part)[1]
    group = {1: [chunk], 2: size, 3: Long(count if rows is None else rows)}
    footer = {1: 1, 2: [{4: b"schema", 5: 1}, column], 3: Long(count if total is None else total), 4: [group]}
    _, end = encoded(footer | {6: writer.encode()} | ({7: [{1: {}}]} if writer == MODERN else {}))
    path.write_bytes(data + end + len(end).to_bytes(4, "little") + b"PAR1")
    return path
