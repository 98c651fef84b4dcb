"""Sums and maxima over constituency and dependency trees."""
