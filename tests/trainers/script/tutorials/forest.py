"""A random forest on scikit-learn's wine data, which logs to MLflow by itself."""

import argparse

import mlflow
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, classification_report, log_loss
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser()
parser.add_argument("--max-depth", type=int, default=3)
parser.add_argument("--random-state", type=int, default=42)
args = parser.parse_args()

X_train, X_test, y_train, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
mlflow.set_experiment("Wine")
with mlflow.start_run():
    model = RandomForestClassifier(10, max_depth=args.max_depth, random_state=args.random_state)
    model.fit(X_train, y_train)
    mlflow.log_params({"trees": 10, "max_depth": args.max_depth})
    mlflow.log_metric("accuracy", accuracy_score(y_test, model.predict(X_test)))
    mlflow.log_metric("log_loss", log_loss(y_test, model.predict_proba(X_test)))
    mlflow.set_tag("model", "forest")
    mlflow.log_text(classification_report(y_test, model.predict(X_test)), "report.txt")
