// Days are meant as they fall where the reader is.
"use strict";

const zone = document.getElementById("timezone");
zone.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
