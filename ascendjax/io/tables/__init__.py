"""Case tables. Each dialect is a reader that yields a `CaseDescription`."""
