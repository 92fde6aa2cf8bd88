"""How many patients must share a value before an output may show it."""

# Health statistics agencies commonly withhold groups smaller than this.
MIN_PATIENTS = 10
