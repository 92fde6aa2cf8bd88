"""The regimes embedded in a trial: their values, their differences, and which may be the best."""
