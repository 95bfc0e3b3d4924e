/* Symbol visibility, shared by the C and C++ headers. */
#ifndef NORMKIT_EXPORT_H
#define NORMKIT_EXPORT_H

#if defined(__GNUC__) && !defined(NORMKIT_STATIC)
#define NORMKIT_API __attribute__((visibility("default")))
#else
#define NORMKIT_API
#endif

#endif
