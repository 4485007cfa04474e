"""Files and other libraries' objects. Each reader gives `Contents`; `assemble` bins them."""
