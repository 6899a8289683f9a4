"""The plain town of the demo and the tests: a European suburb, photographed from straight above."""
