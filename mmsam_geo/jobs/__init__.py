"""A job as blocks that can be run anywhere and in any order, saved one by one, and merged by one writer."""
