# /// script
# requires-python = ">=3.11"
# dependencies = ["pyarrow==27.0.0"]
# ///
"""Writes one table as Parquet, in the ways that writers store it."""

import datetime as dt
import math
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

MOMENT = dt.datetime(1969, 7, 20, 20, 17, 40, 123000)
TABLE = pa.table(
    {
        "id": pa.array([2**63 - 1, None, -1], pa.int64()),
        "unsigned": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "small": pa.array([-128, None, 7], pa.int8()),
        "single": pa.array([0.1, math.nan, None], pa.float32()),
        "half": pa.array([0.5, None, -2.0], pa.float16()),
        "double": pa.array([1e300, -math.inf, 3.0]),
        "flag": [True, None, False],
        "text": ['Přerov "茶"', "", None],
        "category": pa.array(["b", None, "b"]).dictionary_encode(),
        "bytes": [b"\xff\x00", None, b"plain"],
        "list": [[1, None, 3], [], None],
        "matrix": [[[1.5], [], None, [2.0, 3.0]], None, [[]]],
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "records": [[{"b": 1, "a": ["x", "y"]}, None, {"b": None, "a": []}], [], None],
        "map": pa.array([[("k", 1), ("l", None)], [], None], pa.map_(pa.string(), pa.int32())),
        "local": pa.array([MOMENT, None, MOMENT], pa.timestamp("ns")),
        "zoned": pa.array([MOMENT, None, MOMENT], pa.timestamp("ms", "UTC")),
        "date": [MOMENT.date(), None, dt.date(2024, 2, 29)],
        "time": [MOMENT.time(), None, dt.time()],
        "price": pa.array([Decimal("-0.05"), None, Decimal("1234567.80")], pa.decimal128(9, 2)),
        "uuid": pa.array([uuid.UUID(int=1).bytes, None, None], pa.uuid()),
        "nothing": pa.nulls(3),
    }
)

here = Path(__file__).parent
pq.write_table(TABLE, here / "default.parquet")
pq.write_table(
    TABLE,
    here / "v2.parquet",
    compression="zstd",
    data_page_version="2.0",
    use_dictionary=False,
    row_group_size=2,
    store_decimal_as_integer=True,
)
pq.write_table(
    TABLE.drop_columns("zoned"),
    here / "spark.parquet",
    compression="gzip",
    use_deprecated_int96_timestamps=True,
    use_compliant_nested_type=False,
)
