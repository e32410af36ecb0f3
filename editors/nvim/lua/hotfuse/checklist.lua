-- A buffer that lists items to tick.
local M = {}

---@class hotfuse.Item
---@field title string
---@field figure string the cost, which leads the title
---@field facts string the line under the title
---@field more string[] the lines that <Tab> reveals
---@field is_ticked? boolean nil for advice, which cannot be ticked
---@field is_open? boolean

---@class hotfuse.List
---@field title string
---@field keys string the help for the list's own keys
---@field header? string[]
---@field items hotfuse.Item[]
---@field footer string[]

local namespace = vim.api.nvim_create_namespace("hotfuse.checklist")
local DIFF_GROUPS = { ["+"] = "Added", ["-"] = "Removed" }
local INDENTATION = (" "):rep(6)

--- A buffer's line cannot hold a line break, and names from a profile may have any character.
function M.printable(line)
  return (line:gsub("%c", " "))
end

--- Opens a read-only buffer in a split, which `q` closes.
function M.scratch(lines)
  vim.cmd("botright new")
  local buffer = vim.api.nvim_get_current_buf()
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, vim.tbl_map(M.printable, lines))
  vim.bo[buffer].buftype = "nofile"
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].swapfile = false
  vim.bo[buffer].modifiable = false
  vim.bo[buffer].filetype = "hotfuse"
  vim.wo[0][0].number = false
  vim.wo[0][0].linebreak = true
  vim.wo[0][0].breakindent = true
  vim.keymap.set("n", "q", "<Cmd>close<CR>", { buffer = buffer })
  return buffer
end

local function box(item)
  if item.is_ticked == nil then
    return "   "
  end
  return item.is_ticked and "[x]" or "[ ]"
end

--- The list's lines. Each has its text, and may have a highlight group and an item.
local function layout(list)
  local rows = {}
  local function add(text, group, item)
    table.insert(rows, { text = M.printable(text), group = group, item = item })
  end
  add(list.title, "Title")
  add("x tick   <Tab> see more   " .. list.keys .. "   q close", "Comment")
  for _, line in ipairs(list.header or {}) do
    add(line)
  end
  for _, item in ipairs(list.items) do
    add("")
    add(("%s   %s%s"):format(box(item), item.figure, item.title), nil, item)
    add(INDENTATION .. item.facts, "Comment", item)
    for _, line in ipairs(item.is_open and item.more or {}) do
      add(INDENTATION .. line, DIFF_GROUPS[line:sub(1, 1)], item)
    end
  end
  for _, line in ipairs(list.footer) do
    add("")
    add(line, "Comment")
  end
  return rows
end

--- Replaces the text of a scratch buffer. A row has a text, and may have a highlight group.
function M.draw(buffer, rows)
  local lines = vim.tbl_map(function(row)
    return row.text
  end, rows)
  vim.bo[buffer].modifiable = true
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, lines)
  vim.bo[buffer].modifiable = false
  vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  for number, row in ipairs(rows) do
    if row.group then
      local highlight = { end_col = #row.text, hl_group = row.group }
      vim.api.nvim_buf_set_extmark(buffer, namespace, number - 1, 0, highlight)
    end
  end
end

local function go_to_first_item(rows)
  for number, row in ipairs(rows) do
    if row.item then
      vim.api.nvim_win_set_cursor(0, { number, 0 })
      return
    end
  end
end

---@param list hotfuse.List
---@param apply fun(ticked: hotfuse.Item[]) runs on `a`, after the list has closed
---@param actions table<string, fun(item: hotfuse.Item)> what other keys do with the cursor's item
function M.open(list, apply, actions)
  local buffer = M.scratch({})
  local rows
  local function redraw()
    rows = layout(list)
    M.draw(buffer, rows)
  end
  redraw()
  go_to_first_item(rows)

  actions.x = function(item)
    if item.is_ticked ~= nil then
      item.is_ticked = not item.is_ticked
      redraw()
    end
  end
  actions["<Tab>"] = function(item)
    item.is_open = not item.is_open
    redraw()
  end
  for key, action in pairs(actions) do
    vim.keymap.set("n", key, function()
      local item = rows[vim.fn.line(".")].item
      if item then
        action(item)
      end
    end, { buffer = buffer, nowait = true })
  end

  vim.keymap.set("n", "a", function()
    local ticked = vim.tbl_filter(function(item)
      return item.is_ticked
    end, list.items)
    if #ticked == 0 then
      require("hotfuse.server").tell("tick an item with x first")
      return
    end
    vim.cmd.close()
    apply(ticked)
  end, { buffer = buffer, nowait = true })
end

--- Adds a line such as `Fine (2): a, b` to a list's footer, unless there are no names.
function M.add_names(footer, label, names)
  if #names > 0 then
    table.insert(footer, ("%s (%d): %s"):format(label, #names, table.concat(names, ", ")))
  end
end

return M
