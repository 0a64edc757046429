// The opcodes have the names that Python's pickletools gives them.

#include "io/pickle.hpp"

#include <bit>
#include <unordered_map>

#include "core/fail.hpp"

namespace spool::detail {
namespace {

/// From two's complement, with the lowest byte first.
std::string in_hexadecimal(std::string digits) {
  const bool is_negative = (digits.back() & 0x80) != 0;
  bool carries = true;
  for (std::size_t i = 0; is_negative && i < digits.size(); ++i) {
    digits[i] = static_cast<char>(~digits[i] + (carries ? 1 : 0));
    carries = carries && digits[i] == 0;
  }
  std::string text;
  for (std::size_t i = digits.size(); i-- > 0;)
    text += fmt::format("{:02x}", static_cast<std::uint8_t>(digits[i]));
  return (is_negative ? "-0x" : "0x") +
         text.substr(std::min(text.find_first_not_of('0'), text.size() - 1));
}

class Unpickler {
  using Kind = Pickled::Kind;

 public:
  Unpickler(Stream& stream, const std::function<void(const std::string&)>& admit)
      : stream_(stream), admit_(admit) {}

  Pickle read() {
    for (std::size_t count = 0; count < most_opcodes; ++count) {
      const auto opcode = static_cast<std::uint8_t>(number(1));
      if (opcode == '.') {  // STOP
        const std::size_t root = pop();
        return {std::move(values_), root};
      }
      require(push_plain(opcode) || fill_container(opcode) || remember(opcode) || apply(opcode));
    }
    stream_.refuse(fmt::format("has a pickle of over {} steps", most_opcodes),
                   "save long lists of numbers as tensors");
  }

 private:
  static constexpr std::size_t most_opcodes = 4'000'000;
  static constexpr std::uint64_t most_text_bytes = 1 << 26;

  void require(bool is_sound) const {
    if (!is_sound) stream_.refuse("is a damaged pickle");
  }

  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    stream_.read(&value, bytes);
    return value;
  }

  void spend_text(std::uint64_t bytes) {
    if (bytes > text_room_) stream_.refuse("has a pickle with over 64 MiB of text");
    text_room_ -= bytes;
  }

  std::string text(std::uint64_t bytes) {
    stream_.require_room(static_cast<double>(bytes));
    spend_text(bytes);
    std::string read(bytes, '\0');
    stream_.read(read.data(), bytes);
    return read;
  }

  std::string line() {
    std::string read;
    while (!read.ends_with('\n')) read += text(1);
    read.pop_back();
    return read;
  }

  bool push(Pickled value) {
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
    return true;
  }

  std::vector<std::size_t> pop(std::size_t count) {
    require(count <= stack_.size() - (marks_.empty() ? 0 : marks_.back()));
    std::vector<std::size_t> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  std::size_t pop() { return pop(1).front(); }

  std::vector<std::size_t> pop_marked() {
    require(!marks_.empty());
    std::vector<std::size_t> items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  std::size_t top() const {
    require(!stack_.empty());
    return stack_.back();
  }

  bool push_integer(std::uint64_t bits) {
    return push({Kind::integer, static_cast<std::int64_t>(bits)});
  }

  bool push_long(const std::string& digits) {
    if (digits.size() > 8) return push({.kind = Kind::text, .text = in_hexadecimal(digits)});
    std::uint64_t bits = !digits.empty() && (digits.back() & 0x80) != 0 ? ~std::uint64_t{0} : 0;
    for (std::size_t i = digits.size(); i-- > 0;)
      bits = (bits << 8U) | static_cast<std::uint8_t>(digits[i]);
    return push_integer(bits);
  }

  bool push_text(Kind kind, std::size_t length_bytes) {
    return push({.kind = kind, .text = text(number(length_bytes))});
  }

  bool push_plain(std::uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case 'N': return push({});                                              // NONE
      case 0x88: return push({Kind::boolean, 1});                             // NEWTRUE
      case 0x89: return push({Kind::boolean, 0});                             // NEWFALSE
      case 'K': return push_integer(number(1));                               // BININT1
      case 'M': return push_integer(number(2));                               // BININT2
      case 'J': return push_integer(static_cast<std::int32_t>(number(4)));    // BININT
      case 0x8A: return push_long(text(number(1)));                           // LONG1
      case 0x8B: return push_long(text(number(4)));                           // LONG4
      case 'G': return push({Kind::real, 0, std::bit_cast<double>(__builtin_bswap64(number(8)))});  // BINFLOAT
      case 'U': case 0x8C: return push_text(Kind::text, 1);                   // SHORT_BINSTRING, SHORT_BINUNICODE
      case 'T': case 'X': return push_text(Kind::text, 4);                    // BINSTRING, BINUNICODE
      case 'C': return push_text(Kind::bytes, 1);                             // SHORT_BINBYTES
      case 'B': return push_text(Kind::bytes, 4);                             // BINBYTES
      case 0x96: return push_text(Kind::bytes, 8);                            // BYTEARRAY8
      case 0x80: return number(1) <= 5;                                       // PROTO
      case 0x95: number(8); return true;                                      // FRAME
      default: return false;
    }
    // clang-format on
  }

  bool add_to_top(Kind kind, const std::vector<std::size_t>& items) {
    Pickled& container = values_[top()];
    container.items.insert(container.items.end(), items.begin(), items.end());
    return container.kind == kind && (kind == Kind::list || items.size() % 2 == 0);
  }

  bool fill_container(std::uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case '(': marks_.push_back(stack_.size()); return true;                 // MARK
      case '}': return push({Kind::dict});                                    // EMPTY_DICT
      case ')': case ']': case 0x8F: return push({Kind::list});               // EMPTY_TUPLE, _LIST, _SET
      case 't': case 0x91: return push({.kind = Kind::list, .items = pop_marked()});  // TUPLE, FROZENSET
      case 0x85: case 0x86: case 0x87: return push({.kind = Kind::list, .items = pop(opcode - 0x84)});  // TUPLE1 to 3
      case 'a': return add_to_top(Kind::list, pop(1));                        // APPEND
      case 'e': case 0x90: return add_to_top(Kind::list, pop_marked());       // APPENDS, ADDITEMS
      case 's': return add_to_top(Kind::dict, pop(2));                        // SETITEM
      case 'u': return add_to_top(Kind::dict, pop_marked());                  // SETITEMS
      default: return false;
    }
    // clang-format on
  }

  bool remember(std::uint8_t opcode) {
    if (opcode == 'q' || opcode == 'r' || opcode == 0x94) {  // BINPUT, LONG_BINPUT, MEMOIZE
      const std::uint64_t key = opcode == 0x94 ? memo_.size() : number(opcode == 'q' ? 1 : 4);
      memo_[key] = top();
      return true;
    }
    if (opcode != 'h' && opcode != 'j') return false;  // BINGET, LONG_BINGET
    const auto found = memo_.find(number(opcode == 'h' ? 1 : 4));
    require(found != memo_.end());
    stack_.push_back(found->second);
    return true;
  }

  static bool makes_dict(const std::string& name) {
    return name == "collections.OrderedDict" || name == "collections.Counter";
  }
  static bool makes_list(const std::string& name) {
    return name == "builtins.set" || name == "builtins.frozenset";
  }
  static bool makes_bytes(const std::string& name) {
    return name == "_codecs.encode" || name == "builtins.bytes" || name == "builtins.bytearray";
  }

  bool push_global(const std::string& module, const std::string& member) {
    const std::string name =
        fmt::format("{:.200}.{:.200}", module == "__builtin__" ? "builtins" : module, member);
    if (!makes_dict(name) && !makes_list(name) && !makes_bytes(name)) admit_(name);
    return push({.kind = Kind::global, .text = name});
  }

  /// A container is made from nothing, or from one other. A dict may be made from a list of pairs.
  bool push_container(Kind kind, const Pickled& arguments) {
    Pickled made = {kind};
    if (!arguments.items.empty()) {
      const Pickled& source = values_[arguments.items[0]];
      require(source.items.size() <= copy_room_);
      copy_room_ -= source.items.size();
      if (source.kind == kind) made.items = source.items;
      for (std::size_t i = 0; source.kind != kind && i < source.items.size(); ++i) {
        const std::vector<std::size_t>& pair = values_[source.items[i]].items;
        require(kind == Kind::dict && pair.size() == 2);
        made.items.insert(made.items.end(), pair.begin(), pair.end());
      }
    }
    return push(std::move(made));
  }

  /// Before protocol 3, bytes are written as the text that they are in Latin-1.
  bool push_bytes(const Pickled& arguments) {
    if (arguments.items.empty()) return push({Kind::bytes});
    const Pickled& source = values_[arguments.items[0]];
    require(source.kind == Kind::text || source.kind == Kind::bytes);
    spend_text(source.text.size());
    std::string bytes;
    for (std::size_t i = 0; i < source.text.size(); ++i) {
      const auto first = static_cast<std::uint8_t>(source.text[i]);
      const bool is_pair = source.kind == Kind::text && first >= 0x80;
      bytes += static_cast<char>(is_pair ? (first << 6) | (source.text[++i] & 0x3F) : first);
    }
    return push({.kind = Kind::bytes, .text = std::move(bytes)});
  }

  bool push_call(std::size_t function, std::size_t arguments) {
    require(values_[function].kind == Kind::global && values_[arguments].kind == Kind::list);
    const std::string name = values_[function].text;
    if (makes_dict(name)) return push_container(Kind::dict, values_[arguments]);
    if (makes_list(name)) return push_container(Kind::list, values_[arguments]);
    if (makes_bytes(name)) return push_bytes(values_[arguments]);
    return push({.kind = Kind::call, .text = name, .items = {arguments}});
  }

  bool apply(std::uint8_t opcode) {
    if (opcode == 'c' || opcode == 'i') {  // GLOBAL, and INST, whose class is at least named.
      const std::string module = line();
      return push_global(module, line()) && opcode == 'c';
    }
    if (opcode == 'Q') return push({.kind = Kind::persistent, .items = pop(1)});  // BINPERSID
    if (opcode == 'b') {  // BUILD. It gives a state dict the versions of its modules.
      pop();
      return values_[top()].kind == Kind::dict;
    }
    if (opcode != 0x93 && opcode != 'R') return false;  // STACK_GLOBAL, REDUCE
    const std::vector<std::size_t> two = pop(2);
    return opcode == 'R' ? push_call(two[0], two[1])
                         : push_global(values_[two[0]].text, values_[two[1]].text);
  }

  Stream& stream_;
  const std::function<void(const std::string&)>& admit_;
  std::vector<Pickled> values_;
  std::vector<std::size_t> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, std::size_t> memo_;
  std::uint64_t text_room_ = most_text_bytes;
  std::size_t copy_room_ = most_opcodes;
};

}  // namespace

Pickle read_pickle(Stream& stream, const std::function<void(const std::string&)>& admit) {
  return Unpickler(stream, admit).read();
}

}  // namespace spool::detail
