"""Serves what scikit-learn, XGBoost, LightGBM, CatBoost and MLflow save. Package tabular describes the steps."""
