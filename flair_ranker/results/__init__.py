"""What calls return: plain records, then their JSON, text, plots and page. Nothing here imports torch."""
