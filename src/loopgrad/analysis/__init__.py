"""What can be known of a graph without changing it. Passes, derivatives and code generators all ask here."""
