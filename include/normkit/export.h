/* Symbol visibility, shared by the C and C++ headers. */
#ifndef NORMKIT_EXPORT_H
#define NORMKIT_EXPORT_H

/* A DLL's users need no dllimport, since normkit exports only functions. */
#if defined(_WIN32) && defined(normkit_EXPORTS)
#define NORMKIT_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32) && !defined(NORMKIT_STATIC)
#define NORMKIT_API __attribute__((visibility("default")))
#else
#define NORMKIT_API
#endif

#endif
