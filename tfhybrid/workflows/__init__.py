"""What is done with a fitted model: validation, formulas, schedules and screens."""
