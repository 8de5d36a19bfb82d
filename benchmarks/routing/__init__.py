"""The routing policy beside round robin and fewest in flight, and what choosing costs."""
