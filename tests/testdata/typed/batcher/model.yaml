batch: {max_rows: 3}
