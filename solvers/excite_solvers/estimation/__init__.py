"""From a record to a linear model with error bars and a verdict, for sessions and jobs alike."""
