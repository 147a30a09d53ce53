"""Readers for survey exports, spreadsheets, and SPSS and Stata files."""
