import pandas as pd


class Model:
    def predict_batch(self, rows: pd.DataFrame) -> list[str]:
        dtypes = " ".join(str(dtype) for dtype in rows.dtypes)
        return [f"{row.age} {row.fee} {row.city!r} {dtypes}" for row in rows.itertuples()]
