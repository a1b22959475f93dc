"""Splitting a program for one device over a mesh: planning, and the program of each rank."""
