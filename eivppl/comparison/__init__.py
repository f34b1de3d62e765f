"""Methods and curves compared on one data set, and checks of one fit."""
