"""The Prediction panel."""
