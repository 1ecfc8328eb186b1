"""Dense matrix products: the problem, its schedule, its code and its tasks."""
