"""The HTML report and the workbook, built on the public SQL functions.

write.py runs the stages: request.py validates the options, files.py loads the source, fit.py or existing_labels.py
labels it, analysis.py collects a `ReportContent` without private values, and page.py or workbook.py renders that.
"""
